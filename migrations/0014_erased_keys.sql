UPDATE schema_version SET version = 14;

-- What must not be stored again if Kafka is read again: the key of each erased event, and the start of the
-- fingerprint of each deleted record. A row goes when retention drops its week.
CREATE TABLE erased_keys (
    key  uuid PRIMARY KEY,
    week date NOT NULL
);
CREATE INDEX ON erased_keys (week);
