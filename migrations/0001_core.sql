-- `version` is the last migration applied. A hub runs if it knows `compatible_from` or a later one.
CREATE TABLE schema_version (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version         bigint NOT NULL,
    compatible_from bigint NOT NULL
);
INSERT INTO schema_version (version, compatible_from) VALUES (1, 1);

-- The clock that chooses partitions and ages data. Tests replace it.
CREATE FUNCTION hub_now() RETURNS timestamptz LANGUAGE sql STABLE RETURN now();

-- The Monday of a moment's ISO week, in UTC.
CREATE FUNCTION week_of(moment timestamptz) RETURNS date LANGUAGE sql IMMUTABLE
    RETURN date_trunc('week', moment AT TIME ZONE 'UTC')::date;

CREATE TABLE data_keys (
    id         integer PRIMARY KEY,
    wrapped    bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE api_keys (
    id         text COLLATE "C" PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    tenant     text COLLATE "C", -- NULL: every tenant
    scopes     text[] NOT NULL,
    source     text,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz,
    revoked_at timestamptz
);

-- Every subscription write takes the next value under this row's lock, so revisions commit in order.
CREATE TABLE subscription_counter (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    value    bigint NOT NULL
);
INSERT INTO subscription_counter (value) VALUES (0);

-- A deleted subscription keeps its row, emptied, so that every replica's index hears of it.
CREATE TABLE subscriptions (
    lane            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id              uuid NOT NULL UNIQUE,
    tenant          text COLLATE "C" NOT NULL,
    revision        bigint NOT NULL,
    status          text NOT NULL CHECK (status IN ('active', 'paused', 'disabled', 'deleted')),
    disabled_reason text,
    document        text NOT NULL,  -- JSON, without secrets; text keeps every number as it was written
    secrets         bytea NOT NULL, -- sealed under a data key
    selector_bytes  integer NOT NULL,
    wakes           bigint NOT NULL DEFAULT 0, -- goes up to make waiting retries due
    resets          bigint NOT NULL DEFAULT 0, -- goes up to close the breaker
    created_at      timestamptz NOT NULL DEFAULT now(),
    updated_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON subscriptions (revision);
CREATE INDEX ON subscriptions (tenant, lane) INCLUDE (selector_bytes) WHERE status <> 'deleted';

-- The three logs. They are only appended to, and leave a week at a time.

CREATE TABLE event_inbox (
    key         uuid NOT NULL, -- a hash of (tenant, source, id)
    received_at timestamptz NOT NULL,
    week        date NOT NULL,
    ordinal     integer NOT NULL, -- arrival order within the batch
    tenant      text COLLATE "C" NOT NULL, -- empty for a system event that names none
    attributes  text NOT NULL, -- a JSON object
    data        bytea,
    PRIMARY KEY (key, week)
) PARTITION BY RANGE (week);
CREATE INDEX ON event_inbox (tenant, received_at);

CREATE TABLE delivery_jobs (
    lane      bigint NOT NULL,
    sequence  bigint NOT NULL,
    event_at  timestamptz NOT NULL, -- the event's received_at, which gives its week
    event_key uuid NOT NULL,
    week      date NOT NULL,
    size      integer NOT NULL,
    PRIMARY KEY (lane, sequence, week)
) PARTITION BY RANGE (week);
CREATE INDEX ON delivery_jobs (lane, event_at);

CREATE TABLE delivery_attempts (
    lane        bigint NOT NULL,
    sequence    bigint NOT NULL,
    at          timestamptz NOT NULL,
    week        date NOT NULL, -- the job's
    duration_ms integer NOT NULL,
    outcome     smallint NOT NULL, -- 0 to be retried, 1 delivered, 2 skipped, 3 failed, 4 expired
    status_code smallint,
    error       text,
    response    bytea,
    log         bytea
) PARTITION BY RANGE (week);
CREATE INDEX ON delivery_attempts (lane, outcome, sequence);

-- Ingest's side of a lane. The row's lock makes sequences gap-free and in commit order.
CREATE TABLE lane_tails (
    lane   bigint PRIMARY KEY WITH (deduplicate_items = off), -- see tail_of
    tail   bigint NOT NULL DEFAULT 0,
    signal bigint NOT NULL DEFAULT 0, -- goes up when the lane must reload its subscription
    week   date,
    wanted boolean NOT NULL, -- whether new jobs should raise `ready`
    ready  boolean NOT NULL DEFAULT false
) WITH (fillfactor = 30);
CREATE INDEX ON lane_tails (lane) WHERE ready;

CREATE TABLE lane_weeks (
    lane           bigint NOT NULL,
    first_sequence bigint NOT NULL,
    week           date NOT NULL,
    PRIMARY KEY (lane, first_sequence)
);
CREATE INDEX ON lane_weeks (week);

-- A replica's leases last as long as its row does.
CREATE TABLE replicas (
    id         uuid PRIMARY KEY,
    expires_at timestamptz NOT NULL,
    draining   boolean NOT NULL DEFAULT false
);

-- Dispatch's side of a lane.
CREATE TABLE lanes (
    lane            bigint PRIMARY KEY,
    cursor          bigint NOT NULL DEFAULT 0,
    epoch           bigint NOT NULL DEFAULT 0, -- goes up with each claim, and fences the previous owner
    serial          bigint NOT NULL DEFAULT 0, -- the epoch's last write, so that repeating one is harmless
    woken           bigint NOT NULL DEFAULT 0, -- the subscription's `wakes` last acted on
    owner           uuid,
    lapses          integer NOT NULL DEFAULT 0, -- leases that ran out since the last attempt was recorded
    wake_at         timestamptz, -- a released lane's next retry
    breaker         jsonb,
    last_success_at timestamptz,
    failing_since   timestamptz,
    last_error_at   timestamptz,
    last_error      text
) WITH (fillfactor = 30);
CREATE INDEX ON lanes (wake_at) WHERE wake_at IS NOT NULL;

-- Jobs that are still owed although the cursor may have passed them.
CREATE TABLE delivery_retries (
    lane      bigint NOT NULL,
    sequence  bigint NOT NULL,
    event_at  timestamptz NOT NULL,
    event_key uuid NOT NULL,
    week      date NOT NULL,
    size      integer NOT NULL,
    subject   bigint, -- a hash
    due       timestamptz, -- NULL: parked behind an earlier job of its subject
    spent     integer NOT NULL, -- steps of the retry schedule used
    tried     boolean NOT NULL,
    PRIMARY KEY (lane, sequence)
);
CREATE INDEX ON delivery_retries (lane, due, sequence) WHERE due IS NOT NULL;
CREATE INDEX ON delivery_retries (lane, subject, sequence) WHERE subject IS NOT NULL;
CREATE INDEX ON delivery_retries (lane, sequence) WHERE tried;

CREATE TABLE delivery_failures (
    lane     bigint NOT NULL,
    sequence bigint NOT NULL,
    at       timestamptz NOT NULL DEFAULT hub_now(),
    expired  boolean NOT NULL,
    PRIMARY KEY (lane, expired, sequence)
);
CREATE INDEX ON delivery_failures (at);

CREATE TABLE delivery_counts (
    lane        bigint NOT NULL,
    hour        timestamptz NOT NULL,
    delivered   bigint NOT NULL,
    skipped     bigint NOT NULL,
    failed      bigint NOT NULL, -- jobs that gave up or expired
    errors      bigint NOT NULL, -- attempts that did not succeed
    duration_ms bigint NOT NULL, -- of the delivered attempts, in all
    PRIMARY KEY (lane, hour)
) WITH (fillfactor = 50);
CREATE INDEX ON delivery_counts (hour);

CREATE TABLE rejected_records (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fingerprint bytea NOT NULL UNIQUE, -- a record that is read twice is stored once
    received_at timestamptz NOT NULL DEFAULT hub_now(),
    reason      text NOT NULL,
    topic       text NOT NULL,
    partition   integer NOT NULL,
    "offset"    bigint NOT NULL,
    key         bytea,
    headers     text NOT NULL, -- JSON: [[name, value in base64 or null]]
    value       bytea
);
CREATE INDEX ON rejected_records (received_at);

-- The first week of a lane's logs that can hold `sequence` or a later job. Reads use it to prune.
CREATE FUNCTION lane_week(of_lane bigint, sequence bigint) RETURNS date LANGUAGE sql STABLE
    RETURN coalesce(
        (SELECT week FROM lane_weeks WHERE lane = of_lane AND first_sequence <= sequence
         ORDER BY first_sequence DESC LIMIT 1),
        '-infinity');

-- While vacuum is held back, a busy tail leaves hundreds of dead versions a second, and `lane = $1` visits
-- them all. A range is read backwards, and so meets the newest first, unless the index has merged its entries.
CREATE FUNCTION tail_of(of_lane bigint) RETURNS TABLE (tail bigint, signal bigint) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tail, signal FROM lane_tails WHERE lane BETWEEN of_lane AND of_lane ORDER BY lane DESC LIMIT 1;
END;

-- A lane's new jobs, as the places of their events in a batch.
CREATE TYPE lane_jobs AS (lane bigint, places integer[]);

-- Locks the tails in the order given, finding them as tail_of does, and moves each past its new jobs.
-- It takes two statements, because a version that was waited for is too new for the first one's snapshot.
CREATE FUNCTION advance_tails(owed lane_jobs[])
RETURNS TABLE (lane bigint, tail bigint, signal bigint, wanted boolean, week date, old_week date, places integer[])
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    locked tid[] := array(
        SELECT (SELECT ctid FROM lane_tails WHERE lane BETWEEN o.lane AND o.lane ORDER BY lane DESC LIMIT 1 FOR UPDATE)
        FROM unnest(owed) o);
BEGIN
    RETURN QUERY
    UPDATE lane_tails t SET tail = t.tail + cardinality(o.places),
        week = greatest(t.week, week_of(hub_now())), ready = t.ready OR t.wanted
    FROM unnest(locked, owed) o (version, lane, places) WHERE t.ctid = o.version
    RETURNING t.lane, t.tail, t.signal, t.wanted, t.week, (SELECT week FROM lane_tails WHERE ctid = o.version), o.places;
END $$;

-- Partition upkeep runs with its owner's rights, so the hub can serve as a role that owns nothing.
-- Each call is one transaction, which a crash leaves either done or not begun.

CREATE FUNCTION create_week(monday date) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET lock_timeout = '2s' AS $$
DECLARE
    log  text;
    part text;
BEGIN
    monday := date_trunc('week', monday::timestamp)::date;
    PERFORM pg_advisory_xact_lock(hashtext('streaming-hub partitions'));
    FOREACH log IN ARRAY ARRAY['event_inbox', 'delivery_jobs', 'delivery_attempts'] LOOP
        part := log || to_char(monday, '_IYYY"w"IW');
        CONTINUE WHEN EXISTS (SELECT FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
                              WHERE i.inhparent = log::regclass AND c.relname = part);
        -- Attaching takes a lock that reads and writes do not wait for. The TOAST target keeps
        -- an ordinary event in line and uncompressed.
        EXECUTE format('CREATE TABLE %I (LIKE %I) WITH (toast_tuple_target = 8160)', part, log);
        EXECUTE format('ALTER TABLE %I ATTACH PARTITION %I FOR VALUES FROM (%L) TO (%L)',
                       log, part, monday, monday + 7);
    END LOOP;
END $$;

CREATE FUNCTION drop_week(monday date) RETURNS void LANGUAGE plpgsql
SECURITY DEFINER SET lock_timeout = '500ms' AS $$
DECLARE
    log text;
BEGIN
    IF monday >= week_of(hub_now()) - 7 THEN
        RAISE EXCEPTION 'the week of % is still needed to detect duplicates', monday;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('streaming-hub partitions'));
    FOREACH log IN ARRAY ARRAY['event_inbox', 'delivery_jobs', 'delivery_attempts'] LOOP
        EXECUTE format('DROP TABLE IF EXISTS %I', log || to_char(monday, '_IYYY"w"IW'));
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION create_week, drop_week FROM PUBLIC;
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION create_week SET search_path = %I, pg_temp', current_schema());
    EXECUTE format('ALTER FUNCTION drop_week SET search_path = %I, pg_temp', current_schema());
END $$;
