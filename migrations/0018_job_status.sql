-- What is known of jobs and lanes is worked out here, and nowhere else. Postgres writes each function that returns
-- a table into the statement that calls it, and leaves out the columns that are not used. It does so only if no
-- argument is a subquery.
UPDATE schema_version SET version = 18, compatible_from = 18;

-- The week that holds a job, or `-infinity` once that is dropped. PL/pgSQL plans it once for each connection.
CREATE OR REPLACE FUNCTION lane_week(of_lane bigint, sequence bigint) RETURNS date LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT week FROM lane_weeks WHERE lane = of_lane AND first_sequence <= sequence
         ORDER BY first_sequence DESC LIMIT 1),
        '-infinity');
END $$;

-- The attempts with these outcomes, at the jobs from `low` through `high`. The index is on (lane, outcome,
-- sequence), and `OFFSET 0` makes Postgres enter it once for each outcome, however empty it was when it planned.
CREATE FUNCTION attempts_of(of_lane bigint, low bigint, high bigint, outcomes smallint[])
RETURNS TABLE (sequence bigint, outcome smallint, at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT a.* FROM unnest(outcomes) wanted, LATERAL (
        SELECT sequence, outcome, at FROM delivery_attempts
        WHERE lane = of_lane AND outcome = wanted AND sequence BETWEEN low AND high
          AND week BETWEEN (SELECT lane_week(of_lane, low)) AND (SELECT lane_week(of_lane, high))
        OFFSET 0) a;
END;

-- A lane's jobs for one event. Each replay adds another. `OFFSET 0` keeps this a lookup in the index.
CREATE FUNCTION jobs_of_event(of_lane bigint, received_at timestamptz, key uuid)
RETURNS TABLE (sequence bigint, week date) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT sequence, week FROM delivery_jobs
    WHERE lane = of_lane AND event_at = received_at AND event_key = key AND week >= week_of(received_at) OFFSET 0;
END;

-- Every row that settles one of the jobs from `low` through `high`, or says that it is owed. Of a job's rows, the
-- one with the lowest rank decides its status.
CREATE FUNCTION job_facts(of_lane bigint, low bigint, high bigint)
RETURNS TABLE (sequence bigint, status text, rank integer) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT sequence, CASE outcome WHEN 1 THEN 'delivered' ELSE 'skipped' END, CASE outcome WHEN 1 THEN 1 ELSE 5 END
    FROM attempts_of(of_lane, low, high, '{1,2}')
    UNION ALL
    SELECT sequence, CASE WHEN was_delivered THEN 'delivered' WHEN tried THEN 'retrying' ELSE 'pending' END, 2
    FROM delivery_retries WHERE lane = of_lane AND sequence BETWEEN low AND high
    UNION ALL
    SELECT sequence, 'expired', 3 FROM delivery_failures WHERE lane = of_lane AND expired AND sequence BETWEEN low AND high
    UNION ALL
    SELECT sequence, 'failed', 4 FROM delivery_failures WHERE lane = of_lane AND NOT expired AND sequence BETWEEN low AND high;
END;

-- A deleted subscription has no row in `lanes` or `lane_tails`. These say what its history needs of them.
ALTER TABLE subscriptions
    ADD last_tail    bigint, -- NULL if its history is not kept
    ADD acknowledged bigint NOT NULL DEFAULT 0; -- the last cursor of a pull subscription

-- A job with no facts is pending until the cursor passes it. Only a pull reader's acknowledgement does that.
-- A job that was not settled when its subscription was deleted is cancelled.
CREATE FUNCTION job_status(of_lane bigint, of_sequence bigint) RETURNS TABLE (status text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(
        (SELECT CASE WHEN status NOT IN ('pending', 'retrying') THEN status
                     ELSE coalesce((SELECT status FROM lanes WHERE lane = of_lane), 'cancelled') END
         FROM job_facts(of_lane, of_sequence, of_sequence) ORDER BY rank LIMIT 1),
        (SELECT CASE WHEN of_sequence <= cursor THEN 'delivered' ELSE 'pending' END FROM lanes WHERE lane = of_lane),
        (SELECT 'delivered' FROM subscriptions WHERE lane = of_lane AND of_sequence <= acknowledged),
        'cancelled')
    LIMIT 1;
END;

-- How many jobs are pending or retrying, and when the hub received the event of the first. They are those past
-- the cursor that have no facts, and those that are owed.
CREATE FUNCTION backlog_of(of_lane bigint) RETURNS TABLE (backlog bigint, oldest_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tail - cursor - known.jobs + (SELECT count(*) FROM delivery_retries WHERE lane = of_lane AND NOT was_delivered),
        least(
            (SELECT event_at FROM delivery_retries WHERE lane = of_lane AND NOT was_delivered ORDER BY sequence LIMIT 1),
            (SELECT event_at FROM delivery_jobs
             WHERE lane = of_lane AND sequence = known.first_gap AND known.first_gap <= tail LIMIT 1))
    FROM lanes, tail_of(of_lane), LATERAL (
        SELECT count(*) AS jobs, cursor + 1 + count(*) FILTER (WHERE sequence = cursor + place) AS first_gap
        FROM (SELECT sequence, row_number() OVER (ORDER BY sequence) AS place FROM job_facts(of_lane, cursor + 1, tail)
              WHERE tail > cursor GROUP BY sequence) numbered) known
    WHERE lane = of_lane LIMIT 1;
END;

-- The failed jobs whose events `recover` would send again.
CREATE FUNCTION outstanding_of(of_lane bigint) RETURNS TABLE (sequence bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT sequence FROM delivery_failures WHERE lane = of_lane AND NOT expired AND is_outstanding
      AND sequence >= (SELECT min(first_sequence) FROM lane_weeks WHERE lane = of_lane);
END;

-- Whether a subscription's events get through. `hold` says why jobs cannot even be tried, and `wait` why nothing
-- is sent for now. A caller that has just read the operator's rules passes what they forbid, which the lane notes
-- in `lanes.hold` a moment later.
CREATE FUNCTION state_of(of_lane bigint, forbidden text)
RETURNS TABLE (state text, state_reason text, is_failing boolean, hold text, wait text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE WHEN why_failing IS NOT NULL THEN 'failing' WHEN why_degraded IS NOT NULL THEN 'degraded'
                WHEN recent_attempts = '' THEN 'idle' ELSE 'healthy' END,
           coalesce(why_failing, why_degraded), why_failing IS NOT NULL, hold, wait
    FROM (
        SELECT recent_attempts, signs.hold, signs.wait,
            CASE WHEN signs.hold IS NOT NULL THEN 'jobs are held: ' || signs.hold
                 WHEN recent_attempts LIKE '%---' OR recent_attempts NOT LIKE '%+++'
                      AND 2 * length(replace(right(recent_attempts, 10), '+', '')) > least(length(recent_attempts), 10)
                 THEN 'most of the latest attempts failed'
                 WHEN recent_attempts LIKE '%-' AND announced_at IS NOT NULL
                 THEN 'nothing has been delivered since the notice that it fails'
            END AS why_failing,
            coalesce(
                'nothing is sent for now: ' || signs.wait,
                CASE WHEN recent_attempts LIKE '%-' OR last_error_at > hub_now() - interval '1 day'
                          AND 10 * length(replace(recent_attempts, '+', '')) > length(recent_attempts)
                     THEN 'some of the latest attempts failed' END,
                -- A save may have mended the filter that failed before it.
                (SELECT CASE WHEN last_at > greatest(now() - interval '1 day',
                                                     (SELECT updated_at FROM subscriptions WHERE lane = of_lane))
                             THEN f.last_error END
                 FROM filter_errors f WHERE lane = of_lane ORDER BY hour DESC LIMIT 1),
                (SELECT 'jobs that gave up have not been sent since: ' || nullif(count(*), 0) FROM outstanding_of(of_lane)),
                CASE WHEN (SELECT status = 'active' FROM subscriptions WHERE lane = of_lane)
                      AND NOT EXISTS (SELECT FROM replays WHERE lane = of_lane AND status = 'running')
                      AND (SELECT oldest_at FROM backlog_of(of_lane)) < hub_now() - interval '1 hour'
                     THEN 'a job has waited for over 1h' END
            ) AS why_degraded
        FROM lanes l, LATERAL (SELECT coalesce(forbidden, l.hold) AS reason) stop, LATERAL (
            SELECT coalesce(
                    CASE WHEN stop.reason IS NULL THEN NULL
                         WHEN (SELECT tail FROM tail_of(of_lane)) > cursor
                           OR EXISTS (SELECT FROM delivery_retries WHERE lane = of_lane) THEN stop.reason END,
                    (SELECT r.hold FROM delivery_retries r WHERE lane = of_lane AND r.hold IS NOT NULL ORDER BY sequence LIMIT 1)
                ) AS hold,
                coalesce(
                    stop.reason,
                    CASE WHEN wait_until > now() AND wait_generation = (SELECT reset_generation FROM tail_of(of_lane))
                         THEN wait_reason END
                ) AS wait) signs
        WHERE lane = of_lane LIMIT 1) reasons;
END;

-- What one transaction added to the counts of its lanes. A periodic job folds these into `delivery_counts`.
CREATE TABLE count_deltas (
    hour        timestamptz NOT NULL DEFAULT date_trunc('hour', hub_now()),
    lanes       bigint[] NOT NULL,
    delivered   bigint[] NOT NULL,
    skipped     bigint[] NOT NULL,
    failed      bigint[] NOT NULL,
    errors      bigint[] NOT NULL,
    duration_ms bigint[] NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX ON count_deltas (hour);

-- A lane's counts from an hour on, with those that are not folded yet. An hour can have several rows.
CREATE FUNCTION counts_of(of_lane bigint, since timestamptz)
RETURNS TABLE (hour timestamptz, delivered bigint, skipped bigint, failed bigint, errors bigint, duration_ms bigint)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT hour, delivered, skipped, failed, errors, duration_ms FROM delivery_counts WHERE lane = of_lane AND hour >= since
    UNION ALL
    SELECT hour, delivered[place], skipped[place], failed[place], errors[place], duration_ms[place]
    FROM count_deltas, array_position(lanes, of_lane) place WHERE hour >= since AND place IS NOT NULL;
END;

ALTER TABLE replays
    ADD unmatched     bigint NOT NULL DEFAULT 0, -- events whose job had failed, and that no longer match
    ADD filter_errors bigint NOT NULL DEFAULT 0; -- events on which a filter failed

-- The rest brings stored rows in line with the definitions above.

-- Only a retry by hand has spent this many steps of its schedule.
UPDATE delivery_retries r SET was_delivered = true
WHERE spent > 900000 AND EXISTS (SELECT FROM attempts_of(r.lane, r.sequence, r.sequence, '{1}'));

-- A job that was delivered stays so, also if it expired or failed in a retry by hand.
DELETE FROM delivery_failures f WHERE EXISTS (SELECT FROM attempts_of(f.lane, f.sequence, f.sequence, '{1}'));

-- Retention deleted the rows of some failures while their week was still kept.
INSERT INTO delivery_failures (lane, sequence, at, expired)
SELECT l.lane, a.sequence, max(a.at), bool_or(a.outcome = 4)
FROM lanes l, tail_of(l.lane) t, attempts_of(l.lane, 1, t.tail, '{3,4}') a
WHERE (SELECT true FROM job_facts(l.lane, a.sequence, a.sequence) LIMIT 1) IS NULL
GROUP BY l.lane, a.sequence;

-- Once a replay has made a later job of the event, that job answers for it.
UPDATE delivery_failures f SET is_outstanding = false WHERE is_outstanding AND NOT expired AND EXISTS (
    SELECT FROM delivery_jobs j, jobs_of_event(j.lane, j.event_at, j.event_key) later
    WHERE j.lane = f.lane AND j.sequence = f.sequence AND later.sequence > j.sequence);
