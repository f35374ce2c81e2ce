UPDATE schema_version SET version = 2;

-- Every kept upload. A name stands for its latest; subscriptions pin any of them by digest.
CREATE TABLE plugins (
    owner       text COLLATE "C" NOT NULL, -- a tenant, or empty for the operator
    name        text COLLATE "C" NOT NULL,
    digest      text COLLATE "C" NOT NULL,
    hooks       text[] NOT NULL,
    uploaded_at timestamptz NOT NULL,
    wasm        bytea NOT NULL,
    PRIMARY KEY (owner, name, digest)
);
CREATE INDEX ON plugins (digest);

-- The foreign key keeps an upload for as long as a subscription uses it.
CREATE TABLE plugin_pins (
    lane   bigint NOT NULL,
    owner  text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    PRIMARY KEY (lane, name, digest),
    FOREIGN KEY (owner, name, digest) REFERENCES plugins
);
CREATE INDEX ON plugin_pins (owner, name, digest);
