-- Penstock's outbox. It is safe to run this again.
CREATE TABLE IF NOT EXISTS penstock_outbox (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    topic           text COLLATE "C" NOT NULL CHECK (octet_length(topic) <= 255),
    key             text COLLATE "C",
    event_type      text,
    -- The type json keeps the bytes, and jsonb would not.
    payload         json NOT NULL,
    headers         jsonb,
    traceparent     text,
    tracestate      text,
    baggage         text,
    deliver_at      timestamptz,
    idempotency_key uuid NOT NULL DEFAULT gen_random_uuid(),
    created_at      timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- Why the row was refused. Set it to NULL to have the row tried again.
    error           text,
    -- The relay sets this while the row waits behind a refused one of its key.
    held            boolean NOT NULL DEFAULT false,
    -- The relay sizes its batches by this, without reading payloads.
    bytes           bigint GENERATED ALWAYS AS (
        octet_length(payload::text)::bigint + coalesce(octet_length(headers::text), 0)
        + coalesce(octet_length(key), 0) + coalesce(octet_length(event_type), 0)
        + coalesce(octet_length(traceparent), 0) + coalesce(octet_length(tracestate), 0)
        + coalesce(octet_length(baggage), 0)
    ) STORED,
    -- Some encodings have bytes that are no character, and reading one would fail a whole batch.
    CONSTRAINT penstock_outbox_has_unicode CHECK (
        getdatabaseencoding() IN ('UTF8', 'SQL_ASCII')
        OR convert_to(
            concat(topic, key, event_type, payload, headers, traceparent, tracestate, baggage), 'UTF8'
        ) IS NOT NULL
    )
) WITH (
    -- Every row is soon deleted, and reads slow down until a vacuum removes it.
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000
);

CREATE INDEX IF NOT EXISTS penstock_outbox_ready ON penstock_outbox (topic, id)
    WHERE error IS NULL AND NOT held;
-- These two hash the key, which may be too long for an index.
CREATE INDEX IF NOT EXISTS penstock_outbox_refused ON penstock_outbox (topic, hashtextextended(key, 0), id)
    WHERE error IS NOT NULL;
CREATE INDEX IF NOT EXISTS penstock_outbox_held ON penstock_outbox (topic, hashtextextended(key, 0), id)
    WHERE held;
-- This is empty unless somebody sets a held row's key to NULL.
CREATE INDEX IF NOT EXISTS penstock_outbox_keyless ON penstock_outbox (topic, id)
    WHERE held AND key IS NULL;
