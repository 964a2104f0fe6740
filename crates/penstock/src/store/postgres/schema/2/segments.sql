-- Only the tables made from now on have the columns for thinned batches, so that the migration need
-- not lock the others.
CREATE OR REPLACE FUNCTION penstock.open_segment() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    opened bigint;
BEGIN
    UPDATE penstock.segments AS it SET written_bytes = freed_bytes
            + (SELECT coalesce(sum(bytes), 0) FROM penstock.runs WHERE segment = it.id)
        WHERE written_bytes IS NULL;
    INSERT INTO penstock.segments DEFAULT VALUES RETURNING id INTO opened;
    -- Sealed bytes do not compress, and trying to halves the rate of writes.
    EXECUTE format('CREATE TABLE penstock.segment_%1$s (
            LIKE penstock.batch,
            freed integer NOT NULL DEFAULT 0,
            dead integer NOT NULL DEFAULT 0,
            dead_bytes integer NOT NULL DEFAULT 0,
            PRIMARY KEY (run, end_sequence)
        );
        ALTER TABLE penstock.segment_%1$s
            ALTER index SET STORAGE EXTERNAL, ALTER bodies SET STORAGE EXTERNAL', opened);
    -- Appends go through a view, since a statement with a fixed text is planned only once.
    EXECUTE format('CREATE OR REPLACE VIEW penstock.open_batches AS TABLE penstock.segment_%s',
        opened);
    UPDATE penstock.bus SET segment = opened;
END $$;

SELECT penstock.open_segment();

-- What a query selects a run's batches from. A run with nothing thinned may be in an older table.
CREATE FUNCTION penstock.batches_of(run penstock.runs) RETURNS text LANGUAGE sql STABLE
RETURN format('(SELECT run, first_sequence, end_sequence, published_ms, epoch, index, bodies, %s
        FROM penstock.segment_%s) AS batches',
    CASE WHEN run.freed_messages + run.dead_messages > 0 THEN 'freed, dead, dead_bytes'
        ELSE '0 AS freed, 0 AS dead, 0 AS dead_bytes' END,
    run.segment);

CREATE OR REPLACE FUNCTION penstock.move_runs(source bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    target bigint := (SELECT segment FROM penstock.bus);
    room bigint := 8 << 20;
    run penstock.runs;
BEGIN
    FOR run IN SELECT * FROM penstock.runs WHERE segment = source LIMIT 500 FOR UPDATE SKIP LOCKED
    LOOP
        EXECUTE format('INSERT INTO penstock.segment_%s
            SELECT * FROM %s WHERE run = $1 AND end_sequence > $2', target, penstock.batches_of(run))
            USING run.id, run.first_sequence;
        UPDATE penstock.runs SET segment = target WHERE id = run.id;
        room := room - run.bytes;
        EXIT WHEN room <= 0;
    END LOOP;
    RETURN FOUND;
END $$;

-- A table now goes once half of it is freed, so that the tables take at most twice what they keep.
CREATE OR REPLACE FUNCTION penstock.is_time_to_roll(full_bytes bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    it penstock.segments;
BEGIN
    SELECT * INTO it FROM penstock.segments WHERE id = (SELECT segment FROM penstock.bus);
    IF it.is_condemned
        OR pg_total_relation_size(format('penstock.segment_%s', it.id)) >= full_bytes THEN
        RETURN true;
    END IF;
    IF it.freed_bytes = 0
        OR it.freed_bytes < 1 << 20 AND it.opened_at > now() - interval '10 minutes' THEN
        RETURN false;
    END IF;
    RETURN it.freed_bytes
        >= (SELECT coalesce(sum(bytes), 0) FROM penstock.runs WHERE segment = it.id);
END $$;

-- Has the sweeper drop every table that still has rows which were freed.
CREATE PROCEDURE penstock.condemn_segments(_process bigint, _era bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL penstock.enter(_process, _era, false);
    UPDATE penstock.segments SET is_condemned = true WHERE id IN (
        SELECT id FROM penstock.segments WHERE freed_bytes > 0 AND NOT is_condemned
            ORDER BY id FOR UPDATE
    );
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE penstock.sweep(full_bytes bigint, OUT has_stepped boolean)
LANGUAGE plpgsql AS $$
DECLARE
    spent bigint;
BEGIN
    has_stepped := false;
    CALL penstock.begin_write('1s');
    IF NOT pg_try_advisory_xact_lock(1347638347, 2) THEN
        RETURN;
    END IF;
    IF penstock.is_time_to_roll(full_bytes) THEN
        PERFORM penstock.pass_gate(NULL, NULL, true);
        PERFORM penstock.open_segment();
        has_stepped := true;
    END IF;
    FOR spent IN SELECT id FROM penstock.segments
        WHERE written_bytes IS NOT NULL AND (is_condemned OR 2 * freed_bytes >= written_bytes)
    LOOP
        EXIT WHEN has_stepped;
        IF EXISTS (SELECT FROM penstock.runs WHERE segment = spent) THEN
            has_stepped := penstock.move_runs(spent);
        ELSE
            has_stepped := penstock.drop_segment(spent);
        END IF;
    END LOOP;
    COMMIT;
END $$;
