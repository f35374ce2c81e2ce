-- Gives each lane that has no jobs yet 5,000 old ones, in batches of 100, half of them in the last week, and a month of counts.
-- In a lane named `retrying` they all failed, and wait for a retry tomorrow. In the others they were delivered.
WITH new AS (
    UPDATE lane_tails SET tail = 5000, week = week_of(now()) WHERE tail = 0
    RETURNING lane, (SELECT document LIKE '%"retrying"%' FROM subscriptions s WHERE s.lane = lane_tails.lane) AS waits),
old AS (
    SELECT lane, waits, sequence, at, week_of(at) AS week, gen_random_uuid() AS key
    FROM new, generate_series(1, 5000) sequence,
         LATERAL (SELECT now() - CASE WHEN sequence <= 2500 THEN interval '7 days' ELSE '0' END
                         - (5000 - sequence) / 100 * interval '1 microsecond' AS at) t),
weeks AS (INSERT INTO lane_weeks SELECT lane, sequence, week FROM old WHERE sequence IN (1, 2501)),
jobs AS (INSERT INTO delivery_jobs SELECT lane, sequence, at, key, week, 100 FROM old),
attempts AS (INSERT INTO delivery_attempts SELECT lane, sequence, at, week, 1, (NOT waits)::int FROM old),
failures AS (INSERT INTO delivery_failures (lane, sequence, expired) SELECT lane, sequence, false FROM old WHERE waits),
retries AS (
    INSERT INTO delivery_retries
    SELECT lane, sequence, at, key, week, 100, sequence, now() + '1 day', 1, true FROM old WHERE waits),
counts AS (
    INSERT INTO delivery_counts
    SELECT lane, date_trunc('hour', now()) - n * interval '1 hour', 1, 0, 0, 0, 1 FROM new, generate_series(1, 720) n)
UPDATE lanes SET cursor = 5000 FROM new WHERE lanes.lane = new.lane;
