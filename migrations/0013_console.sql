UPDATE schema_version SET version = 13;

-- A failure is outstanding until a replay has passed its event.
ALTER TABLE delivery_failures ADD COLUMN is_outstanding boolean NOT NULL DEFAULT true;

ALTER TABLE replays ADD COLUMN skip_owed boolean NOT NULL DEFAULT false;

CREATE TABLE portals (
    id         uuid PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    read_only  boolean NOT NULL,
    token      bytea NOT NULL, -- a hash of the link's token, and once that is used, of the cookie
    open_by    timestamptz, -- NULL once the link is used
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON portals (tenant, expires_at);
CREATE INDEX ON portals (expires_at);
