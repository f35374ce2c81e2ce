-- Converters, examples, and the plugins that shape a request.
UPDATE schema_version SET version = 20, compatible_from = 20;

ALTER TABLE delivery_jobs
    ADD replayed_at timestamptz, -- when it was made, if that was not at `event_at`
    ADD major       bigint; -- the major version that it is for, if that is below its event's
ALTER TABLE delivery_retries ADD replayed_at timestamptz, ADD major bigint;

ALTER TABLE delivery_attempts
    ADD sealed_request      bytea, -- the method and the path, if a plugin chose them
    ADD converters_revision bigint; -- its converters were those that had this revision or a lower one

ALTER TABLE plugins ADD about text; -- JSON
ALTER TABLE tenants ADD secrets bytea; -- of its transforms, sealed

ALTER TABLE catalog_entries ADD data_schema text, ADD examples text NOT NULL DEFAULT '[]'; -- JSON

CREATE TABLE converter_files (
    digest text COLLATE "C" PRIMARY KEY,
    wasm   bytea NOT NULL
);

-- Every write to a converter adds a row, so that an earlier body can be made again. Its revision is from the counter
-- of subscriptions, so ingest's index has it in order with those.
CREATE TABLE converters (
    revision       bigint PRIMARY KEY,
    source         text COLLATE "C" NOT NULL,
    event_key      text COLLATE "C" NOT NULL,
    major          bigint NOT NULL, -- it makes the major below of this one
    digest         text COLLATE "C" REFERENCES converter_files, -- NULL: this write deleted it
    schema_version text NOT NULL, -- with `data_schema`, what the hub sets on its output
    data_schema    text,
    output_schema  text, -- the lower major's, against which the next upload is tried
    uploaded_at    timestamptz NOT NULL,
    ended_at       timestamptz, -- when the next write came
    last_error     text,
    sealed_error   bytea,
    error_tenant   text COLLATE "C", -- whose event it failed on
    last_error_at  timestamptz
);
CREATE UNIQUE INDEX ON converters (source, event_key, major) WHERE ended_at IS NULL;
CREATE INDEX ON converters (digest);

-- The lower major's version and schema are the catalog's. Once the manifest has dropped it, they stay as they were.
CREATE FUNCTION write_converter(of_source text, of_key text, of_major bigint, new_digest text, uploaded timestamptz)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    new_revision bigint := next_revision();
    old          converters;
    below        catalog_entries;
BEGIN
    UPDATE converters SET ended_at = hub_now(), last_error = NULL, sealed_error = NULL, error_tenant = NULL
    WHERE source = of_source AND event_key = of_key AND major = of_major AND ended_at IS NULL RETURNING * INTO old;
    SELECT * INTO below FROM catalog_entries WHERE source = of_source AND event_key = of_key AND major = of_major - 1;
    INSERT INTO converters (revision, source, event_key, major, digest, uploaded_at, schema_version, data_schema, output_schema)
    VALUES (new_revision, of_source, of_key, of_major, new_digest, uploaded,
            coalesce(below.schema_version, old.schema_version, (of_major - 1) || '.0.0'),
            CASE WHEN below.source IS NULL THEN old.data_schema ELSE below.data_schema END,
            CASE WHEN below.source IS NULL THEN old.output_schema ELSE below.schema END);
END $$;
