-- Finding out that a receiver is back, and recovering from an outage of the operator's own.
UPDATE schema_version SET version = 19, compatible_from = 19;

-- A job may be tried before its schedule says: as a probe, or because its receiver is back. Such an attempt is
-- extra, so if it fails the job falls due at `scheduled_at` again.
ALTER TABLE delivery_retries
    ADD scheduled_at timestamptz, -- when it was due, before it was brought forward
    ADD not_before   timestamptz, -- set while it may be brought forward, which is never to before this
    ADD was_answered boolean NOT NULL DEFAULT false, -- the sink itself refused it, so it was not down
    ADD returns      integer NOT NULL DEFAULT 0; -- how often its receiver has come back while it waited
CREATE INDEX ON delivery_retries (lane, was_answered, returns, not_before) WHERE not_before IS NOT NULL;

-- Makes sure that one of the lane's jobs is due by `moment`. A job that can never succeed must not hide the sink's
-- return, so it prefers one that the sink has not refused, then one that has seen few returns, and then the one that
-- was tried longest ago. A lane that `is_serial` can send only its first.
CREATE FUNCTION plan_probe(of_lane bigint, moment timestamptz, is_serial boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    probe delivery_retries;
BEGIN
    IF is_serial THEN
        SELECT * INTO probe FROM delivery_retries WHERE lane = of_lane ORDER BY sequence LIMIT 1;
    ELSIF (SELECT due FROM delivery_retries WHERE lane = of_lane AND due IS NOT NULL ORDER BY due LIMIT 1) > moment THEN
        SELECT * INTO probe FROM delivery_retries WHERE lane = of_lane AND not_before <= moment
        ORDER BY was_answered, returns, not_before LIMIT 1;
        IF NOT FOUND THEN
            SELECT * INTO probe FROM delivery_retries WHERE lane = of_lane AND not_before IS NOT NULL
            ORDER BY was_answered, returns, not_before LIMIT 1;
        END IF;
    END IF;

    -- A job that fails while others succeed begins a new outage each time, so it waits longer after each return.
    moment := greatest(moment, probe.not_before + make_interval(secs => least(2 ^ least(probe.returns, 6) - 1, 50)));
    IF probe.not_before IS NOT NULL AND probe.due > moment THEN
        UPDATE delivery_retries SET scheduled_at = greatest(scheduled_at, due), due = moment
        WHERE lane = of_lane AND sequence = probe.sequence;
    END IF;
END $$;

-- Each goes through the subscriptions in the order of their lanes.
CREATE TABLE recoveries (
    id            uuid PRIMARY KEY,
    tenant        text COLLATE "C", -- NULL: every tenant
    since         timestamptz NOT NULL,
    until         timestamptz NOT NULL,
    requested_at  timestamptz NOT NULL DEFAULT now(),
    last_lane     bigint DEFAULT 0, -- NULL once it has been through all of them
    subscriptions bigint NOT NULL DEFAULT 0, -- that had failures in that time
    paused        bigint NOT NULL DEFAULT 0, -- those of them that were paused
    queued        bigint NOT NULL DEFAULT 0, -- with `unmatched`, the sum over its replays
    unmatched     bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON recoveries (requested_at);
CREATE INDEX ON recoveries (id) WHERE last_lane IS NOT NULL;

-- A recovery's replay takes only the jobs that failed in the recovery's time.
ALTER TABLE replays ADD recovery uuid, ADD failed_since timestamptz, ADD failed_until timestamptz;
CREATE INDEX ON replays (recovery) WHERE status = 'running';
