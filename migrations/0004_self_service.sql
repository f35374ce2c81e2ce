UPDATE schema_version SET version = 4;

ALTER TABLE lanes
    ADD claimed_lapses integer NOT NULL DEFAULT 0, -- `lapses` when its owner took it
    ADD trusted_at     timestamptz NOT NULL DEFAULT hub_now(), -- when it was created, resumed or mended
    ADD announced_at   timestamptz, -- when the tenant was told of trouble that has not ended since
    ADD expires_at     timestamptz; -- a pull subscription is deleted then, unless it is read
CREATE INDEX ON lanes (lane) WHERE failing_since IS NOT NULL OR announced_at IS NOT NULL;
CREATE INDEX ON lanes (expires_at) WHERE expires_at IS NOT NULL;

-- Changes of state, written with the change and deleted once they are stored as events.
CREATE TABLE notices (
    id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    lane   bigint NOT NULL,
    at     timestamptz NOT NULL DEFAULT now(),
    state  text NOT NULL CHECK (state IN ('failing', 'recovered', 'disabled')),
    reason text
);

-- A lane's replays run one after another.
CREATE TABLE replays (
    number       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id           uuid NOT NULL UNIQUE,
    lane         bigint NOT NULL,
    status       text NOT NULL DEFAULT 'running' CHECK (status IN ('running', 'done', 'cancelled')),
    since        timestamptz NOT NULL,
    until        timestamptz NOT NULL,
    only_failed  boolean NOT NULL,
    requested_at timestamptz NOT NULL DEFAULT now(),
    first_at     timestamptz, -- the first event examined
    last_at      timestamptz NOT NULL, -- with the next two, the last one
    last_ordinal integer NOT NULL DEFAULT -1,
    last_key     uuid NOT NULL DEFAULT '00000000-0000-0000-0000-000000000000',
    examined     bigint NOT NULL DEFAULT 0,
    queued       bigint NOT NULL DEFAULT 0,
    reader       bigint NOT NULL DEFAULT 0 -- how far a pull subscription's reader has come, acknowledged or not
);
CREATE INDEX ON replays (lane, number);
CREATE INDEX ON replays (lane, number) WHERE status = 'running';

CREATE TABLE idempotency_keys (
    key         bytea PRIMARY KEY, -- a hash of the tenant, the route and the key
    fingerprint bytea NOT NULL, -- a hash of the request
    effect      uuid NOT NULL, -- the id of what the request creates, so that a repeat after a crash finds it
    holder      uuid NOT NULL,
    held_until  timestamptz NOT NULL,
    answer      bytea, -- sealed under a data key
    expires_at  timestamptz NOT NULL
);
CREATE INDEX ON idempotency_keys (expires_at);
