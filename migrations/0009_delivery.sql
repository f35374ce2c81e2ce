UPDATE schema_version SET version = 9;

-- Running hubs lock `notices` only briefly, so taking it first leaves them no time to deadlock with this.
LOCK TABLE notices, lanes;

-- Numbers are given out again after a restore, so a notice's event is named by this. Older ones have none.
ALTER TABLE notices ADD token uuid;
ALTER TABLE notices ALTER token SET DEFAULT gen_random_uuid();

ALTER TABLE lanes
    ADD short_ids_through bigint NOT NULL DEFAULT 0, -- jobs up to this one are named by their sequence alone
    ADD recent_attempts   text NOT NULL DEFAULT '', -- oldest first: + for a success, - for a failure
    ADD wait_until        timestamptz, -- nothing is sent before then,
    ADD wait_resets       bigint, -- unless the subscription's `resets` has moved on from this
    ADD wait_reason       text;

UPDATE lanes l SET short_ids_through = t.tail,
    recent_attempts = CASE WHEN failing_since IS NOT NULL THEN '-' WHEN last_success_at IS NOT NULL THEN '+' ELSE '' END
FROM lane_tails t WHERE t.lane = l.lane AND t.tail > 0;

-- Without it, listing a lane's pending deliveries reads all its retries.
CREATE INDEX ON delivery_retries (lane, sequence) WHERE NOT tried;

-- Nothing is left of the subscriptions that were deleted up to this revision, except their emptied rows.
CREATE TABLE pruned_subscriptions (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision bigint NOT NULL
);
INSERT INTO pruned_subscriptions (revision) VALUES (0);

-- Deletes up to `most` jobs and attempts of those lanes whose subscription is deleted, and returns how many.
-- It has its owner's rights, because the role that serves may not delete jobs.
CREATE FUNCTION prune_logs(of_lanes bigint[], most bigint) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part    regclass;
    deleted bigint;
    total   bigint := 0;
BEGIN
    of_lanes := array(SELECT lane FROM subscriptions WHERE lane = ANY (of_lanes) AND status = 'deleted');
    FOR part IN SELECT inhrelid FROM pg_inherits
                WHERE inhparent IN ('delivery_jobs'::regclass, 'delivery_attempts'::regclass) LOOP
        EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (array(SELECT ctid FROM %1$s WHERE lane = ANY ($1) LIMIT $2))', part)
            USING of_lanes, most - total;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        total := total + deleted;
        EXIT WHEN total >= most;
    END LOOP;
    RETURN total;
END $$;

-- Dropping a partition locks its whole log, and every read and write queues behind a request for that lock.
-- So all the waits together get 60 ms. After that the call fails with lock_not_available, and changes nothing.
CREATE OR REPLACE FUNCTION drop_week(monday date) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET lock_timeout = '2s' AS $$
DECLARE
    logs     text[] := ARRAY['event_inbox', 'delivery_jobs', 'delivery_attempts'];
    parts    text[];
    name     text;
    deadline timestamptz;
BEGIN
    IF monday >= week_of(hub_now()) - 7 THEN
        RAISE EXCEPTION 'the week of % is still needed to detect duplicates', monday;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('streaming-hub partitions'));
    parts := array(SELECT part FROM unnest(logs) log, concat(log, to_char(monday, '_IYYY"w"IW')) part
                   WHERE to_regclass(part) IS NOT NULL);
    IF parts = '{}' THEN
        RETURN;
    END IF;
    -- Reads and writes do not wait for this lock. Autovacuum gives way to it after a second.
    FOREACH name IN ARRAY parts LOOP
        EXECUTE format('LOCK TABLE %I IN SHARE UPDATE EXCLUSIVE MODE', name);
    END LOOP;
    deadline := clock_timestamp() + interval '60 ms';
    FOREACH name IN ARRAY logs || parts LOOP
        PERFORM set_config('lock_timeout',
                           greatest(1, (extract(epoch FROM deadline - clock_timestamp()) * 1000)::int)::text, true);
        EXECUTE format('LOCK TABLE ONLY %I', name);
    END LOOP;
    FOREACH name IN ARRAY parts LOOP
        EXECUTE format('DROP TABLE %I', name);
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION prune_logs FROM PUBLIC;
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION prune_logs SET search_path = %I, pg_temp', current_schema());
    EXECUTE format('ALTER FUNCTION drop_week SET search_path = %I, pg_temp', current_schema());
END $$;
