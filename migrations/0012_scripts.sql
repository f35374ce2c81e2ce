UPDATE schema_version SET version = 12;

-- A script's text is in `wasm`.
ALTER TABLE plugins ADD COLUMN is_script boolean NOT NULL DEFAULT false;

ALTER TABLE producer_validators
    ADD COLUMN name   text COLLATE "C" NOT NULL DEFAULT 'default',
    ADD COLUMN config text NOT NULL DEFAULT '{}';

-- Earlier releases need `source` to be the key of producer_validators, so validators with other names than
-- `default` are stored here. A query of producer_validators reads both tables.
CREATE TABLE named_validators (PRIMARY KEY (source, name)) INHERITS (producer_validators);
