-- Other tenants' rows: 10,000 quiet lanes and keys, and the events of this week and the last.
-- The revisions are below zero, so that the hub spends no time on indexing these subscriptions.
WITH created AS (
    INSERT INTO subscriptions (id, tenant, revision, status, document, secrets, selector_bytes)
    SELECT gen_random_uuid(), 'tenant' || n % 500, -n, 'active', '{}', '', 0 FROM generate_series(1, 10000) n
    RETURNING lane),
tails AS (INSERT INTO lane_tails (lane, tail, week, wanted) SELECT lane, 1, week_of(now()), true FROM created),
weeks AS (INSERT INTO lane_weeks SELECT lane, 1, week_of(now()) FROM created),
counts AS (INSERT INTO delivery_counts SELECT lane, date_trunc('hour', now()), 0, 0, 0, 1, 0 FROM created),
jobs AS (INSERT INTO delivery_jobs SELECT lane, 1, now(), gen_random_uuid(), week_of(now()), 100 FROM created),
attempts AS (INSERT INTO delivery_attempts SELECT lane, 1, now(), week_of(now()), 1, 0 FROM created),
failures AS (INSERT INTO delivery_failures (lane, sequence, expired) SELECT lane, 1, false FROM created),
retries AS (
    INSERT INTO delivery_retries
    SELECT lane, 1, now(), gen_random_uuid(), week_of(now()), 100, lane, now() + '1 day', 1, true FROM created)
INSERT INTO lanes (lane, cursor, wake_at) SELECT lane, 1, now() + '1 day' FROM created;

INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes)
SELECT gen_random_uuid(), at, week_of(at), n, 'tenant' || n % 500, '{}'
FROM generate_series(1, 10000) n, unnest(ARRAY[now(), now() - interval '7 days']) at;

INSERT INTO api_keys (id, hash, scopes) SELECT n, sha256(n::text::bytea), '{tenant}' FROM generate_series(1, 10000) n;
