-- A cancel or a `statement_timeout` can end a commit's wait for the synchronous standby. The commit
-- then stands, and PostgreSQL only warns, so the node must get warnings whatever its role's settings.
CREATE OR REPLACE PROCEDURE penstock.begin_write(lock_wait text) LANGUAGE plpgsql AS $$
BEGIN
    -- A check must see all that was committed before its lock was granted.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    IF current_setting('synchronous_commit') IN ('off', 'local') THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- A custom plan would copy every argument. One made for an empty table must suit a full one.
    PERFORM set_config('lock_timeout', lock_wait, true), set_config('enable_seqscan', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
        set_config('client_min_messages', 'warning', true);
END $$;

-- It writes even if the era is raised already, so that it returns only once the standby has all that
-- came before. The node may go on to confirm a write that was in doubt.
CREATE OR REPLACE PROCEDURE penstock.raise_era(_process bigint, _era bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL penstock.begin_write('3s');
    UPDATE penstock.eras SET raised_at = now() WHERE process = _process AND era >= _era;
    IF NOT FOUND THEN
        PERFORM penstock.pass_gate(NULL, NULL, true);
        DELETE FROM penstock.eras WHERE raised_at < now() - interval '30 days';
        INSERT INTO penstock.eras AS old VALUES (_process, _era)
            ON CONFLICT (process) DO UPDATE SET era = greatest(old.era, _era), raised_at = now();
    END IF;
    COMMIT;
END $$;
