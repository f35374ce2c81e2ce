UPDATE schema_version SET version = 3;

-- Each source's last accepted manifest.
CREATE TABLE manifests (
    source      text COLLATE "C" PRIMARY KEY,
    digest      bytea NOT NULL, -- of `document` and `fetched`; a replica reloads the source when it changes
    document    text NOT NULL,  -- as it came
    fetched     text NOT NULL,  -- JSON: each `dataSchema` that was fetched, by its URI
    weight      bigint NOT NULL, -- the memory that a replica needs for it, estimated
    poll        text COLLATE "C" UNIQUE, -- the poll that owns it; NULL if it was pushed
    accepted_at timestamptz NOT NULL
);

-- The live entries of those manifests. Commands have none.
CREATE TABLE catalog_entries (
    source         text COLLATE "C" NOT NULL REFERENCES manifests ON DELETE CASCADE,
    event_key      text COLLATE "C" NOT NULL,
    major          bigint NOT NULL,
    schema_version text NOT NULL,
    is_system      boolean NOT NULL,
    deprecated     boolean NOT NULL,
    description    text,
    content_type   text,
    topic          text,
    schema         text,
    PRIMARY KEY (source, event_key, major)
);

-- What became of the last manifest that was pushed for a source, or polled from a URL.
CREATE TABLE manifest_attempts (
    poll     text COLLATE "C" NOT NULL, -- a hash of the URL; empty for a push
    pushed   text COLLATE "C" NOT NULL, -- the source; empty for a poll
    url      text, -- without credentials or query
    at       timestamptz NOT NULL,
    outcome  text NOT NULL CHECK (outcome IN ('accepted', 'refused', 'unreachable')),
    findings jsonb NOT NULL,
    PRIMARY KEY (poll, pushed)
);

-- The replica that is polling a URL, or that last did.
CREATE TABLE manifest_leases (
    poll       text COLLATE "C" PRIMARY KEY,
    holder     uuid NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE producer_validators (
    source      text COLLATE "C" PRIMARY KEY,
    digest      text NOT NULL,
    hooks       text[] NOT NULL,
    uploaded_at timestamptz NOT NULL,
    wasm        bytea NOT NULL
);

CREATE TABLE dead_letters (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fingerprint  bytea NOT NULL UNIQUE, -- a record that is read twice is stored once
    received_at  timestamptz NOT NULL DEFAULT hub_now(),
    -- Copied from the headers, for the filters.
    tenant       text COLLATE "C",
    source_topic text,
    error_class  text,
    topic        text NOT NULL,
    partition    integer NOT NULL,
    "offset"     bigint NOT NULL,
    key          bytea,
    headers      text NOT NULL, -- JSON: [[name, value in base64 or null]]
    value        bytea
);
CREATE INDEX ON dead_letters (received_at);
