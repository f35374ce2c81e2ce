-- Earlier releases cannot run on this schema. They never read `compatible_from` again once they have started,
-- so the renamed columns below are what stops their ingest, leases, reading and recording.
UPDATE schema_version SET version = 16, compatible_from = 16;

-- Running hubs lock these tables in several orders. So this takes all of them or none, and gives way before
-- Postgres would call the wait a deadlock. The first, weaker lock only makes autovacuum stop.
DO $$
DECLARE
    tables text := 'subscriptions, replicas, lanes, delivery_retries, lane_tails, notices, kafka_offsets, producer_validators';
    patience text := current_setting('lock_timeout');
BEGIN
    EXECUTE 'LOCK TABLE ' || tables || ' IN SHARE UPDATE EXCLUSIVE MODE';
    PERFORM set_config('lock_timeout', '200ms', true);
    FOR try IN 1 .. 2000 LOOP
        BEGIN
            EXECUTE 'LOCK TABLE ' || tables;
            PERFORM set_config('lock_timeout', patience, true);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.1);
        END;
    END LOOP;
    RAISE EXCEPTION 'the hub''s tables stayed in use for ten minutes: end any dump or long transaction';
END $$;

ALTER TABLE lane_tails RENAME signal TO generation;
ALTER TABLE lanes RENAME serial TO last_serial;
ALTER TABLE lanes RENAME woken TO done_retry_generation; -- the `retry_generation` that the lane has acted on
ALTER TABLE lanes RENAME wait_resets TO wait_generation; -- the `reset_generation` under which the wait began
ALTER TABLE replicas RENAME expires_at TO lease_ends_at;

-- What a lane is asked to do is stored as the generation that asked for it.
ALTER TABLE lane_tails
    ADD retry_generation bigint NOT NULL DEFAULT 0, -- make every waiting retry due
    ADD reset_generation bigint NOT NULL DEFAULT 0; -- close the breaker, and end a wait

UPDATE lane_tails t SET generation = generation + 1, retry_generation = generation + 1
FROM lanes l JOIN subscriptions s USING (lane) LEFT JOIN tenants USING (tenant)
WHERE t.lane = l.lane AND l.done_retry_generation <> s.wakes + coalesce(tenants.revision, 0);

ALTER TABLE lanes
    ADD is_breaker_open boolean NOT NULL DEFAULT false,
    ADD untrusted_since timestamptz; -- the first failure since the last success or `trusted_at`

UPDATE lanes l SET done_retry_generation = 0, untrusted_since = failing_since,
    wait_generation = CASE WHEN wait_generation = s.resets THEN 0 END,
    breaker = CASE WHEN breaker -> 'resets' = to_jsonb(s.resets) THEN breaker - 'resets' || '{"reset_generation": 0}' END,
    is_breaker_open = coalesce(breaker @> jsonb_build_object('resets', s.resets, 'open', true), false),
    -- An acknowledgement is a pull subscription's success.
    recent_attempts = CASE WHEN last_success_at IS NOT NULL AND strpos(s.document, '"sink":{"kind":"pull"') > 0
                           THEN '+' ELSE recent_attempts END
FROM subscriptions s WHERE s.lane = l.lane;

ALTER TABLE subscriptions DROP wakes, DROP resets,
    ADD has_had_batches boolean NOT NULL DEFAULT false; -- so some of its attempts may share a response
UPDATE subscriptions SET has_had_batches = true WHERE strpos(document, '"format":"batch"') > 0;

DROP FUNCTION tail_of, advance_tails, require_version;

-- While vacuum is held back, a busy tail leaves hundreds of dead versions a second, and `lane = $1` visits
-- them all. A range is read backwards, and so meets the newest first, unless the index has merged its entries.
CREATE FUNCTION tail_of(of_lane bigint)
RETURNS TABLE (tail bigint, generation bigint, retry_generation bigint, reset_generation bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tail, generation, retry_generation, reset_generation FROM lane_tails
    WHERE lane BETWEEN of_lane AND of_lane ORDER BY lane DESC LIMIT 1;
END;

-- All of a source's validators are in one table.
ALTER TABLE named_validators NO INHERIT producer_validators;
ALTER TABLE producer_validators DROP CONSTRAINT producer_validators_pkey, ADD PRIMARY KEY (source, name);
INSERT INTO producer_validators (source, name, digest, hooks, uploaded_at, wasm, config)
SELECT source, name, digest, hooks, uploaded_at, wasm, config FROM named_validators;
DROP TABLE named_validators;

-- A notice that has no token keeps the id that its event would have had.
ALTER TABLE notices
    ALTER token DROP DEFAULT,
    ALTER token TYPE text USING coalesce(replace(token::text, '-', ''), id::text),
    ALTER token SET DEFAULT replace(gen_random_uuid()::text, '-', ''),
    ALTER token SET NOT NULL,
    DROP CONSTRAINT notices_state_check,
    ADD CHECK (state IN ('failing', 'recovered', 'disabled', 'gave_up', 'expired'));

-- Why the job could not even be tried, the last time that its turn came. A pull subscription has a row here for
-- each job at which a page was blocked.
ALTER TABLE delivery_retries ADD hold text;
CREATE INDEX ON delivery_retries (lane, sequence) WHERE hold IS NOT NULL;

-- The job is delivered, and its tenant has asked for one more attempt.
ALTER TABLE delivery_retries ADD was_delivered boolean NOT NULL DEFAULT false;

ALTER TABLE lanes
    ADD hold             text, -- why none of its jobs can be tried
    ADD held_since       timestamptz, -- since when it, or one of its jobs, has had a hold
    ADD untold_failures  bigint NOT NULL DEFAULT 0, -- jobs that gave up, and that no notice has told of
    ADD untold_expiries  bigint NOT NULL DEFAULT 0, -- the same for jobs that expired
    ADD losses_told_at   timestamptz,
    ADD answered_through bigint NOT NULL DEFAULT 0; -- the highest sequence that a pull has been answered with
CREATE INDEX ON lanes (lane) WHERE held_since IS NOT NULL;
CREATE INDEX ON lanes (lane) WHERE untold_failures + untold_expiries > 0;

-- A lane with a backlog is looked at once, so that it notes any hold that it has.
UPDATE lanes l SET answered_through = t.tail, wake_at = CASE WHEN t.tail > l.cursor THEN now() ELSE l.wake_at END
FROM lane_tails t WHERE t.lane = l.lane AND t.tail > 0;

-- The events on which a subscription's filters failed, by hour. Only ingest writes it.
CREATE TABLE filter_errors (
    lane       bigint NOT NULL,
    hour       timestamptz NOT NULL,
    count      bigint NOT NULL,
    last_error text NOT NULL,
    last_at    timestamptz NOT NULL,
    PRIMARY KEY (lane, hour)
) WITH (fillfactor = 50);
CREATE INDEX ON filter_errors (hour);

ALTER TABLE kafka_offsets
    ADD topic_id uuid, -- tells a topic from an earlier one of its name; NULL if the broker gave none
    ADD began    bigint; -- the offset at which this database began reading the partition
