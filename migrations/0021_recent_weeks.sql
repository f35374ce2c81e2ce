-- A plan for a log names every partition that it may read, and Postgres keeps that plan in each connection and
-- locks all those partitions each time that it runs. So the frequent reads go through the functions here. Each
-- has one part for the recent weeks, and calls an `older_` function only if it needs an earlier week.
UPDATE schema_version SET version = 21, compatible_from = 21;

-- The first recent week. It is declared immutable so that the planner takes its value, and leaves the earlier
-- partitions out of the plan. A plan that outlives the week is still right, since its two parts have one value.
CREATE FUNCTION recent_weeks_begin() RETURNS date LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN week_of(hub_now()) - 14;
END $$;

-- `EXECUTE` plans with the arguments' values, so it opens only the partitions from `first` through `last`.
CREATE FUNCTION older_attempts(of_lane bigint, low bigint, high bigint, outcomes smallint[], first date, last date)
RETURNS TABLE (sequence bigint, outcome smallint, at timestamptz)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    IF last > '-infinity' THEN
        RETURN QUERY EXECUTE 'SELECT sequence, outcome, at
            FROM delivery_attempts WHERE lane = $1 AND outcome = ANY ($4) AND sequence BETWEEN $2 AND $3 AND week BETWEEN $5 AND $6'
            USING of_lane, low, high, outcomes, first, last;
    END IF;
END $$;

CREATE FUNCTION older_jobs(of_lane bigint, low bigint, high bigint, first date, last date)
RETURNS TABLE (sequence bigint, week date, event_at timestamptz, event_key uuid, size integer, replayed_at timestamptz, major bigint)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    IF last > '-infinity' THEN
        RETURN QUERY EXECUTE 'SELECT sequence, week, event_at, event_key, size, replayed_at, major
            FROM delivery_jobs WHERE lane = $1 AND sequence BETWEEN $2 AND $3 AND week BETWEEN $4 AND $5'
            USING of_lane, low, high, first, last;
    END IF;
END $$;

-- The attempts with these outcomes, at the jobs from `low` through `high`. The index is on (lane, outcome,
-- sequence), and `OFFSET 0` makes Postgres enter it once for each outcome, however empty it was when it planned.
CREATE OR REPLACE FUNCTION attempts_of(of_lane bigint, low bigint, high bigint, outcomes smallint[])
RETURNS TABLE (sequence bigint, outcome smallint, at timestamptz)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT found.* FROM lane_week(of_lane, low) first, lane_week(of_lane, high) last, LATERAL (
        SELECT a.* FROM unnest(outcomes) wanted, LATERAL (
            SELECT sequence, outcome, at FROM delivery_attempts
            WHERE lane = of_lane AND outcome = wanted AND sequence BETWEEN low AND high
              AND week >= recent_weeks_begin() AND week BETWEEN first AND last
            OFFSET 0) a
        UNION ALL
        SELECT * FROM older_attempts(of_lane, low, high, outcomes, first, least(last, recent_weeks_begin() - 7))
        WHERE first < recent_weeks_begin()) found;
END;

-- A lane's jobs from `low` through `high`, in no order.
CREATE FUNCTION jobs_of(of_lane bigint, low bigint, high bigint)
RETURNS TABLE (sequence bigint, week date, event_at timestamptz, event_key uuid, size integer, replayed_at timestamptz, major bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT found.* FROM lane_week(of_lane, low) first, lane_week(of_lane, high) last, LATERAL (
        SELECT sequence, week, event_at, event_key, size, replayed_at, major FROM delivery_jobs
        -- If it expected one row for the lane, Postgres 18 would read them all through the smaller index, which is by time.
        WHERE lane = ANY (array(SELECT of_lane)) AND sequence BETWEEN low AND high
          AND week >= recent_weeks_begin() AND week BETWEEN first AND last
        UNION ALL
        SELECT * FROM older_jobs(of_lane, low, high, first, least(last, recent_weeks_begin() - 7))
        WHERE first < recent_weeks_begin()) found;
END;

-- How many jobs are pending or retrying, and when the hub received the event of the first. They are those past
-- the cursor that have no facts, and those that are owed.
CREATE OR REPLACE FUNCTION backlog_of(of_lane bigint) RETURNS TABLE (backlog bigint, oldest_at timestamptz) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tail - cursor - known.jobs + (SELECT count(*) FROM delivery_retries WHERE lane = of_lane AND NOT was_delivered),
        least(
            (SELECT event_at FROM delivery_retries WHERE lane = of_lane AND NOT was_delivered ORDER BY sequence LIMIT 1),
            (SELECT event_at FROM jobs_of(of_lane, known.first_gap, known.first_gap) WHERE known.first_gap <= tail LIMIT 1))
    FROM lanes, tail_of(of_lane), LATERAL (
        SELECT count(*) AS jobs, cursor + 1 + count(*) FILTER (WHERE sequence = cursor + place) AS first_gap
        FROM (SELECT sequence, row_number() OVER (ORDER BY sequence) AS place FROM job_facts(of_lane, cursor + 1, tail)
              WHERE tail > cursor GROUP BY sequence) numbered) known
    WHERE lane = of_lane LIMIT 1;
END;

-- The last `most` jobs below `below` that have an attempt with this outcome, latest first. PL/pgSQL plans a
-- statement only when it comes to it, so the one for the earlier weeks costs nothing until it is needed.
CREATE FUNCTION latest_with_outcome(of_lane bigint, below bigint, most bigint, wanted smallint)
RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    recent date := week_of(hub_now()) - 14;
    count  bigint;
BEGIN
    RETURN QUERY SELECT DISTINCT sequence FROM delivery_attempts
        WHERE lane = of_lane AND sequence < below AND outcome = wanted AND week >= recent AND week >= recent_weeks_begin() - 7
        ORDER BY sequence DESC LIMIT most;
    GET DIAGNOSTICS count = ROW_COUNT;

    IF count < most AND (SELECT week FROM lane_weeks WHERE lane = of_lane ORDER BY first_sequence LIMIT 1) < recent THEN
        RETURN QUERY SELECT DISTINCT sequence FROM delivery_attempts
            WHERE lane = of_lane AND sequence < below AND outcome = wanted AND week < recent
            ORDER BY sequence DESC LIMIT most - count;
    END IF;
END $$;

-- A replay may have made a job of the event in any week since it came, so this plan is for all of them.
CREATE FUNCTION older_jobs_of_event(of_lane bigint, received_at timestamptz, key uuid, before date)
RETURNS TABLE (sequence bigint, week date) LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY SELECT j.sequence, j.week FROM delivery_jobs j
        WHERE lane = of_lane AND event_at = received_at AND event_key = key AND j.week >= week_of(received_at) AND j.week < before;
END $$;

-- A lane's jobs for one event. Each replay adds another. `OFFSET 0` keeps this a lookup in the index.
CREATE OR REPLACE FUNCTION jobs_of_event(of_lane bigint, received_at timestamptz, key uuid)
RETURNS TABLE (sequence bigint, week date) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT sequence, week FROM delivery_jobs
    WHERE lane = of_lane AND event_at = received_at AND event_key = key
      AND week >= week_of(received_at) AND week >= recent_weeks_begin()
    UNION ALL
    SELECT * FROM older_jobs_of_event(of_lane, received_at, key, recent_weeks_begin())
    WHERE week_of(received_at) < recent_weeks_begin()
    OFFSET 0;
END;
