UPDATE schema_version SET version = 7;

CREATE TABLE sign_ins (
    token      bytea PRIMARY KEY, -- a hash of the cookie
    key        bytea NOT NULL,    -- the API key's hash
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sign_ins (key, expires_at);
CREATE INDEX ON sign_ins (expires_at);
