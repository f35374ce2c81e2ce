-- Recording outcomes is one call of a function. It takes one round trip and holds no lock across one, and each of
-- its statements still sees what the ones before it waited for.
UPDATE schema_version SET version = 24, compatible_from = 24;

-- Call these three with the jobs' lanes locked.

-- Call it while the jobs still have any retry rows: a job that was delivered stays so, also if a retry by hand fails.
CREATE FUNCTION add_failures(of_lanes bigint[], sequences bigint[], are_expired boolean[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statuses text[];
BEGIN
    WITH added AS (
        INSERT INTO delivery_failures (lane, sequence, expired)
        SELECT * FROM unnest(of_lanes, sequences, are_expired) j (lane, sequence, expired)
        WHERE (SELECT was_delivered FROM delivery_retries WHERE lane = j.lane AND sequence = j.sequence) IS NOT TRUE
        ON CONFLICT DO NOTHING RETURNING lane, expired),
    totals AS (SELECT lane, count(*) AS jobs, count(*) FILTER (WHERE expired) AS expired FROM added GROUP BY lane),
    untold AS (
        UPDATE lanes l SET untold_failures = untold_failures + t.jobs - t.expired, untold_expiries = untold_expiries + t.expired
        FROM totals t WHERE l.lane = t.lane AND l.lane = ANY (of_lanes)),
    counted AS (
        INSERT INTO count_deltas (lanes, failed, delivered, skipped, errors, duration_ms)
        SELECT array_agg(lane), array_agg(jobs), array_agg(0), array_agg(0), array_agg(0), array_agg(0)
        FROM totals HAVING count(*) > 0)
    SELECT array_agg(lane), array_agg(CASE WHEN expired THEN 'expired' ELSE 'failed' END) INTO of_lanes, statuses FROM added;

    PERFORM count_jobs(of_lanes, statuses, array_fill(1::bigint, ARRAY[cardinality(statuses)])) WHERE statuses IS NOT NULL;
END $$;

-- These jobs' failures are no longer outstanding. A job that has none is passed over.
CREATE FUNCTION end_outstanding(of_lanes bigint[], sequences bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE delivery_failures SET is_outstanding = false WHERE ctid = ANY (array(
        SELECT (SELECT ctid FROM delivery_failures
                WHERE lane = j.lane AND NOT expired AND sequence = j.sequence AND is_outstanding)
        FROM unnest(of_lanes, sequences) j (lane, sequence)));
END $$;

-- A subject's first owed job is never parked. Call it for each subject whose retry rows have changed.
CREATE FUNCTION release_parked(of_lanes bigint[], subjects bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE delivery_retries SET due = now() WHERE ctid = ANY (array(
        SELECT head.ctid FROM (SELECT DISTINCT * FROM unnest(of_lanes, subjects)) s (lane, subject),
        LATERAL (SELECT ctid, due FROM delivery_retries WHERE lane = s.lane AND subject = s.subject
                 ORDER BY sequence LIMIT 1) head
        WHERE head.due IS NULL));
END $$;

-- What one lane has done since its last write. The other three types name their write by its `place`, from 1.
CREATE TYPE lane_write AS (
    place integer, lane bigint, epoch bigint, serial bigint, cursor bigint, breaker jsonb, is_breaker_open boolean,
    delivered bigint, skipped bigint, errors bigint, duration_ms bigint, last_error text, sealed_error bytea,
    has_hold boolean, marks text,
    wait_seconds float8, wait_generation bigint, wait_reason text, probe_seconds float8, is_serial boolean);

CREATE TYPE job_attempt AS (
    place integer, lane bigint, sequence bigint, week date, outcome smallint, at timestamptz, duration_ms integer,
    status_code smallint, error text, sealed_error bytea, sealed_response bytea, sealed_log bytea, batch int8range,
    edition integer, rules_revision bigint, clock timestamptz, body_sha256 bytea, sealed_request bytea,
    converters_revision bigint);

CREATE TYPE job_failure AS (place integer, lane bigint, sequence bigint, expired boolean, event_at timestamptz, event_key uuid);

-- A job's new row in `delivery_retries`. With no `week`, the job is settled and its row goes.
CREATE TYPE retry_change AS (
    place integer, lane bigint, sequence bigint, subject bigint, week date, event_at timestamptz, event_key uuid,
    size integer, spent integer, tried boolean, hold text, due_seconds float8, not_before_seconds float8,
    was_early boolean, was_answered boolean, replayed_at timestamptz, major bigint);

CREATE FUNCTION change_retries(changes retry_change[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM delivery_retries WHERE ctid = ANY (array(
        SELECT (SELECT ctid FROM delivery_retries WHERE lane = c.lane AND sequence = c.sequence)
        FROM unnest(changes) c WHERE c.week IS NULL));

    INSERT INTO delivery_retries (
        lane, sequence, event_at, event_key, week, size, replayed_at, major, subject, spent, tried, hold, was_answered, not_before, due)
    SELECT lane, sequence, event_at, event_key, week, size, replayed_at, major, subject, spent, tried, hold, was_answered,
        now() + make_interval(secs => not_before_seconds),
        greatest(now() + make_interval(secs => due_seconds), CASE WHEN was_early THEN (
            SELECT scheduled_at FROM delivery_retries WHERE lane = c.lane AND sequence = c.sequence) END)
    FROM unnest(changes) c WHERE week IS NOT NULL
    ON CONFLICT (lane, sequence) DO UPDATE SET due = excluded.due, spent = excluded.spent, tried = excluded.tried,
        hold = excluded.hold, not_before = excluded.not_before, was_answered = excluded.was_answered;

    PERFORM release_parked(array_agg(lane), array_agg(subject)) FROM unnest(changes) WHERE subject IS NOT NULL;
END $$;

-- A failure is outstanding while `recover` would send its event again. So it is not if another job answers for
-- the event: one that is not settled, a latest one that has not failed, or a later one that is outstanding.
-- Call it once the failed jobs' retry rows are gone.
CREATE FUNCTION end_superseded(failures job_failure[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Only a replay gives an event two jobs in a lane.
    failures := array(SELECT f FROM unnest(failures) f WHERE NOT expired AND (SELECT true FROM replays WHERE lane = f.lane LIMIT 1));
    IF cardinality(failures) = 0 THEN
        RETURN;
    END IF;

    PERFORM end_outstanding(array_agg(lane), array_agg(sequence)) FROM unnest(failures) f WHERE (
        SELECT bool_or(status IN ('pending', 'retrying'))
            OR (array_agg(status ORDER BY job.sequence DESC))[1] <> 'failed'
            OR bool_or(job.sequence > f.sequence AND (
                SELECT is_outstanding FROM delivery_failures WHERE lane = f.lane AND NOT expired AND sequence = job.sequence))
        FROM jobs_of_event(f.lane, f.event_at, f.event_key) job, job_status(f.lane, job.sequence));
END $$;

-- The writes are in the order of their lanes. Returns for each whether it is from its lane's current epoch. One
-- that is not, or that has been recorded already, changes nothing.
CREATE FUNCTION record_writes(writes lane_write[], attempts job_attempt[], failures job_failure[], changes retry_change[])
RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    is_current boolean[];
    is_new     boolean[];
BEGIN
    SELECT array_agg((l.epoch = w.epoch) IS TRUE ORDER BY place),
           array_agg((l.epoch = w.epoch AND l.last_serial < w.serial) IS TRUE ORDER BY place)
    INTO is_current, is_new
    FROM unnest(writes) w LEFT JOIN LATERAL (SELECT epoch, last_serial FROM lanes WHERE lane = w.lane FOR UPDATE) l ON true;

    IF false = ANY (is_new) THEN
        writes := array(SELECT w FROM unnest(writes) w WHERE is_new[place]);
        attempts := array(SELECT a FROM unnest(attempts) a WHERE is_new[place]);
        failures := array(SELECT f FROM unnest(failures) f WHERE is_new[place]);
        changes := array(SELECT c FROM unnest(changes) c WHERE is_new[place]);
    END IF;

    IF cardinality(failures) > 0 THEN
        PERFORM add_failures(array_agg(lane), array_agg(sequence), array_agg(expired)) FROM unnest(failures);
    END IF;

    PERFORM count_jobs(array_agg(lane), array_agg(status), array_agg(jobs))
    FROM unnest(writes), LATERAL (VALUES ('delivered', delivered), ('skipped', skipped)) c (status, jobs)
    WHERE jobs > 0 HAVING count(*) > 0;
    -- A job that was delivered, and then retried by hand, was counted the first time.
    IF cardinality(changes) > 0 THEN
        PERFORM count_jobs(array_agg(lane), array_agg(CASE outcome WHEN 1 THEN 'delivered' ELSE 'skipped' END), array_agg(-1::bigint))
        FROM unnest(attempts) a WHERE outcome IN (1, 2)
            AND (SELECT was_delivered FROM delivery_retries WHERE lane = a.lane AND sequence = a.sequence) HAVING count(*) > 0;
    END IF;

    WITH attempted AS (
        INSERT INTO delivery_attempts (
            lane, sequence, week, outcome, at, duration_ms, status_code, error, sealed_error, sealed_response, sealed_log,
            batch, edition, rules_revision, clock, body_sha256, sealed_request, converters_revision)
        SELECT lane, sequence, week, outcome, at, duration_ms, status_code, error, sealed_error, sealed_response, sealed_log,
               batch, edition, rules_revision, clock, body_sha256, sealed_request, converters_revision
        FROM unnest(attempts)),
    counted AS (
        INSERT INTO count_deltas (lanes, delivered, skipped, failed, errors, duration_ms)
        SELECT array_agg(lane), array_agg(delivered), array_agg(skipped), array_agg(0), array_agg(errors), array_agg(duration_ms)
        FROM unnest(writes) WHERE delivered + skipped + errors > 0 HAVING count(*) > 0)
    UPDATE lanes l SET last_serial = w.serial, cursor = greatest(l.cursor, w.cursor),
        breaker = w.breaker, is_breaker_open = w.is_breaker_open,
        lapses = CASE WHEN w.delivered + w.skipped + w.errors > 0 THEN 0 ELSE l.lapses END,
        last_success_at = CASE WHEN w.delivered > 0 THEN hub_now() ELSE l.last_success_at END,
        failing_since = CASE WHEN w.delivered > 0 THEN NULL
                             WHEN w.errors > 0 THEN coalesce(l.failing_since, hub_now()) ELSE l.failing_since END,
        untrusted_since = CASE WHEN w.delivered > 0 THEN NULL
                               WHEN w.errors > 0 THEN coalesce(l.untrusted_since, hub_now()) ELSE l.untrusted_since END,
        last_error_at = CASE WHEN w.errors > 0 THEN hub_now() ELSE l.last_error_at END,
        last_error = coalesce(w.last_error, l.last_error),
        sealed_error = CASE WHEN w.last_error IS NULL THEN l.sealed_error ELSE w.sealed_error END,
        held_since = coalesce(l.held_since, CASE WHEN w.has_hold THEN hub_now() END),
        recent_attempts = right(l.recent_attempts || w.marks, 50),
        wait_until = coalesce(now() + make_interval(secs => w.wait_seconds), l.wait_until),
        wait_generation = coalesce(w.wait_generation, l.wait_generation),
        wait_reason = CASE WHEN w.wait_seconds IS NULL THEN l.wait_reason ELSE w.wait_reason END
    FROM unnest(writes) w WHERE l.lane = w.lane;

    IF cardinality(changes) > 0 THEN
        PERFORM change_retries(changes);
    END IF;
    IF cardinality(failures) > 0 THEN
        PERFORM end_superseded(failures);
    END IF;
    PERFORM plan_probe(lane, now() + make_interval(secs => probe_seconds), is_serial)
    FROM unnest(writes) WHERE probe_seconds IS NOT NULL;
    RETURN is_current;
END $$;

-- Moves a pull subscription's cursor, never back, and returns it. The jobs that it passes are delivered, but for
-- those that were skipped or have expired. The usage has counted those already.
CREATE FUNCTION acknowledge(of_lane bigint, through bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    before         bigint := (SELECT cursor FROM lanes WHERE lane = of_lane FOR UPDATE);
    delivered_jobs bigint;
    skipped_jobs   bigint;
BEGIN
    IF before IS NULL OR before >= through THEN
        RETURN before;
    END IF;

    SELECT through - before - count(DISTINCT sequence), count(DISTINCT sequence) FILTER (WHERE status = 'skipped')
    INTO delivered_jobs, skipped_jobs FROM job_facts(of_lane, before + 1, through);
    INSERT INTO count_deltas (lanes, delivered, skipped, failed, errors, duration_ms)
    VALUES (ARRAY[of_lane], ARRAY[delivered_jobs], ARRAY[skipped_jobs], '{0}', '{0}', '{0}');
    PERFORM count_jobs(ARRAY[of_lane], '{delivered}', ARRAY[delivered_jobs]);

    UPDATE lanes SET cursor = through, last_success_at = hub_now(), recent_attempts = '+' WHERE lane = of_lane;
    RETURN through;
END $$;

-- Notes that a pull has skipped some jobs, and takes back such notes of the jobs that it handed out. Plugins run on
-- every read, so a job that was skipped once may be handed out later. The sequences are in order.
CREATE FUNCTION note_skips(of_lane bigint, skipped bigint[], weeks date[], logs bytea[], handed_out bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    low     bigint := least(skipped[1], handed_out[1]);
    high    bigint := greatest(skipped[cardinality(skipped)], handed_out[cardinality(handed_out)]);
    noted   bigint[] := array(SELECT sequence FROM attempts_of(of_lane, low, high, '{2}'));
    changed bigint[];
BEGIN
    handed_out := array(SELECT unnest(handed_out) INTERSECT SELECT unnest(noted));
    changed := handed_out || array(SELECT unnest(skipped) EXCEPT SELECT unnest(noted));
    IF changed = '{}' THEN
        RETURN;
    END IF;

    PERFORM count_statuses(of_lane, changed, -1);
    -- The lane is locked now, and another reader may have noted some meanwhile.
    noted := array(SELECT sequence FROM attempts_of(of_lane, low, high, '{2}'));
    INSERT INTO delivery_attempts (lane, sequence, week, at, duration_ms, outcome, sealed_log)
    SELECT of_lane, sequence, week, now(), 0, 2, log FROM unnest(skipped, weeks, logs) s (sequence, week, log)
    WHERE sequence = ANY (changed) AND sequence <> ALL (noted);
    IF handed_out <> '{}' THEN
        EXECUTE 'DELETE FROM delivery_attempts
            WHERE lane = $1 AND outcome = 2 AND sequence = ANY ($2) AND sequence BETWEEN $3 AND $4 AND week BETWEEN $5 AND $6'
        USING of_lane, handed_out, low, high, lane_week(of_lane, low), lane_week(of_lane, high);
    END IF;
    PERFORM count_statuses(of_lane, changed, 1);
END $$;

-- Notes what a reader is about to be told: the jobs after `after` and through `next` no longer block, and the job
-- `blocked_at` does, if there is one. A pause, which is no hold, does not block a job that a reader has had already.
CREATE FUNCTION note_answer(of_lane bigint, after bigint, next bigint, blocked_at bigint, new_hold text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before  lanes := (SELECT l FROM lanes l WHERE lane = of_lane FOR UPDATE);
    changed bigint[];
BEGIN
    UPDATE lanes SET answered_through = greatest(answered_through, coalesce(blocked_at, next)),
        held_since = coalesce(held_since, CASE WHEN new_hold IS NOT NULL THEN hub_now() END)
    WHERE lane = of_lane;
    changed := array(SELECT sequence FROM delivery_retries WHERE lane = of_lane AND sequence > after AND sequence <= next)
        || array_remove(ARRAY[blocked_at], NULL);
    IF before.lane IS NULL OR changed = '{}' THEN
        RETURN;
    END IF;

    PERFORM count_statuses(of_lane, changed, -1);
    DELETE FROM delivery_retries WHERE lane = of_lane AND sequence > after AND sequence <= next;
    INSERT INTO delivery_retries (lane, sequence, event_at, event_key, week, size, spent, tried, hold)
    SELECT of_lane, sequence, event_at, event_key, week, size, 0, false, new_hold FROM jobs_of(of_lane, blocked_at, blocked_at)
    WHERE blocked_at > before.cursor AND (new_hold IS NOT NULL OR blocked_at > before.answered_through)
    ON CONFLICT (lane, sequence) DO UPDATE SET hold = excluded.hold;
    PERFORM count_statuses(of_lane, changed, 1);
END $$;

-- A reader has gone past the jobs through this one that blocked a page. Nobody has got them, so they are skipped.
CREATE FUNCTION skip_blocked(of_lane bigint, through bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed bigint[];
BEGIN
    PERFORM FROM lanes WHERE lane = of_lane FOR UPDATE;
    changed := array(SELECT sequence FROM delivery_retries WHERE lane = of_lane AND sequence <= through AND FOUND);

    PERFORM count_statuses(of_lane, changed, -1);
    WITH passed AS (DELETE FROM delivery_retries WHERE lane = of_lane AND sequence = ANY (changed) RETURNING sequence, week)
    INSERT INTO delivery_attempts (lane, sequence, week, at, duration_ms, outcome, error)
    SELECT of_lane, sequence, week, now(), 0, 2, 'the reader went past it while it was blocked' FROM passed;
    PERFORM count_statuses(of_lane, changed, 1);
END $$;
