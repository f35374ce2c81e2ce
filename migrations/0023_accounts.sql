-- What the hub answers for: how much each tenant used, who changed what, and what each body was made from.
UPDATE schema_version SET version = 23, compatible_from = 23;

-- A tenant's counts for one day in UTC. The operator reads the sum of a day's two rows.
CREATE TABLE usage (
    tenant      text COLLATE "C" NOT NULL,
    day         date NOT NULL DEFAULT (hub_now() AT TIME ZONE 'UTC')::date,
    is_withheld boolean NOT NULL DEFAULT false, -- the tenant may not know of these events
    stored      bigint NOT NULL DEFAULT 0,
    bytes       bigint NOT NULL DEFAULT 0,
    unmatched   bigint NOT NULL DEFAULT 0,
    duplicates  bigint NOT NULL DEFAULT 0,
    rejected    bigint NOT NULL DEFAULT 0,
    dropped     bigint NOT NULL DEFAULT 0,
    jobs        bigint NOT NULL DEFAULT 0,
    delivered   bigint NOT NULL DEFAULT 0,
    skipped     bigint NOT NULL DEFAULT 0,
    failed      bigint NOT NULL DEFAULT 0,
    expired     bigint NOT NULL DEFAULT 0,
    cancelled   bigint NOT NULL DEFAULT 0,
    other_bytes bigint NOT NULL DEFAULT 0, -- what else counts toward `bytes_per_day`; a deletion takes the day's off
    second      timestamptz NOT NULL DEFAULT date_trunc('second', now()) -- when `peak` was reached
) WITH (fillfactor = 70);

-- What one transaction added to a tenant's counts, and in which second. A periodic job folds these into `usage`.
CREATE TABLE usage_deltas (LIKE usage INCLUDING DEFAULTS);
CREATE INDEX ON usage_deltas (tenant);

ALTER TABLE usage
    ADD peak bigint NOT NULL DEFAULT 0, -- the most events that were stored in one second of a recent minute
    ADD PRIMARY KEY (tenant, day, is_withheld);
CREATE INDEX ON usage (day DESC, tenant);

-- What counts toward `bytes_per_day`. A job and its attempt take about 300 bytes, with their indexes.
CREATE FUNCTION bytes_today(of_tenant text) RETURNS bigint LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(sum(bytes + other_bytes + 300 * jobs), 0)::bigint FROM (
        SELECT tenant, day, bytes, other_bytes, jobs FROM usage
        UNION ALL SELECT tenant, day, bytes, other_bytes, jobs FROM usage_deltas) counts
    WHERE tenant = of_tenant COLLATE "C" AND day = (hub_now() AT TIME ZONE 'UTC')::date;
END;

-- Adds to the jobs that these lanes' tenants have under a status, or under `made`. A number may be negative.
CREATE FUNCTION count_jobs(of_lanes bigint[], statuses text[], numbers bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO usage_deltas (tenant, jobs, delivered, skipped, failed, expired, cancelled)
    SELECT tenant, sum(number * (status = 'made')::int), sum(number * (status = 'delivered')::int),
           sum(number * (status = 'skipped')::int), sum(number * (status = 'failed')::int),
           sum(number * (status = 'expired')::int), sum(number * (status = 'cancelled')::int)
    FROM unnest(of_lanes, statuses, numbers) c (of_lane, status, number),
         LATERAL (SELECT tenant FROM subscriptions WHERE lane = of_lane OFFSET 0) s
    WHERE number <> 0 AND status NOT IN ('pending', 'retrying') GROUP BY tenant;
END $$;

-- For a change that may move jobs from any status to any other. Call it with -1 before the change, and with 1 after.
-- It locks the lane, so that nothing else moves them in between.
CREATE FUNCTION count_statuses(of_lane bigint, sequences bigint[], sign bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM lanes WHERE lane = of_lane FOR UPDATE;
    IF FOUND THEN
        PERFORM count_jobs(array_agg(of_lane), array_agg(status), array_agg(sign))
        FROM (SELECT DISTINCT unnest(sequences)) j (sequence), job_status(of_lane, j.sequence);
    END IF;
END $$;

-- The counts open with the jobs that are not settled, so that a tenant's jobs equal their outcomes and its backlog.
INSERT INTO usage (tenant, jobs)
SELECT tenant, sum(backlog) FROM subscriptions s, backlog_of(s.lane) GROUP BY tenant HAVING sum(backlog) > 0;

-- Locks the tails in the order given, finding them as tail_of does, and moves each past its new jobs.
-- It takes two statements, because a version that was waited for is too new for the first one's snapshot.
CREATE FUNCTION advance_tails(owed lane_jobs[])
RETURNS TABLE (lane bigint, tail bigint, generation bigint, wanted boolean, week date, old_week date, places integer[])
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    locked tid[] := array(
        SELECT (SELECT ctid FROM lane_tails WHERE lane BETWEEN o.lane AND o.lane ORDER BY lane DESC LIMIT 1 FOR UPDATE)
        FROM unnest(owed) o);
BEGIN
    -- A subscription that has just been deleted has no tail. The caller has counted its jobs as made.
    IF array_position(locked, NULL) IS NOT NULL THEN
        PERFORM count_jobs(array_agg(lane), array_agg('cancelled'::text), array_agg(cardinality(places)::bigint))
        FROM unnest(locked, owed) o (version, lane, places) WHERE version IS NULL;
    END IF;

    RETURN QUERY
    UPDATE lane_tails t SET tail = t.tail + cardinality(o.places),
        week = greatest(t.week, week_of(hub_now())), ready = t.ready OR t.wanted
    FROM unnest(locked, owed) o (version, lane, places) WHERE t.ctid = o.version
    RETURNING t.lane, t.tail, t.generation, t.wanted, t.week, (SELECT week FROM lane_tails WHERE ctid = o.version), o.places;
END $$;

-- Each change writes its entry in its own transaction.
CREATE TABLE audit (
    at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    id         uuid NOT NULL DEFAULT gen_random_uuid(),
    actor      text NOT NULL,
    tenant     text COLLATE "C",
    action     text NOT NULL,
    target     text COLLATE "C" NOT NULL,
    changes    text NOT NULL, -- JSON, without secrets
    is_private boolean NOT NULL, -- only the operator reads it
    PRIMARY KEY (at, id)
);
CREATE INDEX ON audit (tenant, at, id);
CREATE INDEX ON audit (target, at, id);

-- The two functions below have their owner's rights, because the role that serves may only add to the trail.
-- Nothing that is younger than a day can be deleted.
CREATE FUNCTION prune_audit(kept_for interval, most bigint) RETURNS bigint LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
    WITH gone AS (
        DELETE FROM audit WHERE ctid = ANY (array(
            SELECT ctid FROM audit WHERE at < now() - greatest(kept_for, interval '1 day') LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING at)
    SELECT count(*) FROM gone;
END;

-- Of a tenant that is being deleted, the trail keeps who did what, without the values. A later tenant of that name
-- reads none of it.
CREATE FUNCTION empty_audit(of_tenant text, most bigint) RETURNS bigint LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
    WITH emptied AS (
        UPDATE audit SET changes = '[]', is_private = true WHERE ctid = ANY (array(
            SELECT ctid FROM audit WHERE tenant = of_tenant COLLATE "C" AND (changes <> '[]' OR NOT is_private)
                AND (SELECT status = 'deleting' FROM tenants WHERE tenant = of_tenant COLLATE "C") LIMIT most))
        RETURNING at)
    SELECT count(*) FROM emptied;
END;

-- Deletes up to `most` jobs and attempts of those lanes whose subscription is deleted and has no history to keep, and
-- returns how many.
CREATE OR REPLACE FUNCTION prune_logs(of_lanes bigint[], most bigint) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part    regclass;
    deleted bigint;
    total   bigint := 0;
BEGIN
    of_lanes := array(SELECT lane FROM subscriptions WHERE lane = ANY (of_lanes) AND status = 'deleted' AND last_tail IS NULL);
    FOR part IN SELECT inhrelid FROM pg_inherits
                WHERE inhparent IN ('delivery_jobs'::regclass, 'delivery_attempts'::regclass) AND of_lanes <> '{}' LOOP
        EXECUTE format('DELETE FROM %1$s WHERE ctid = ANY (array(SELECT ctid FROM %1$s WHERE lane = ANY ($1) LIMIT $2))', part)
        USING of_lanes, most - total;
        GET DIAGNOSTICS deleted = ROW_COUNT;
        total := total + deleted;
        EXIT WHEN total >= most;
    END LOOP;
    RETURN total;
END $$;

REVOKE ALL ON FUNCTION prune_audit, empty_audit FROM PUBLIC;
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['prune_audit', 'empty_audit', 'prune_logs'] LOOP
        EXECUTE format('ALTER FUNCTION %I SET search_path = %I, pg_temp', name, current_schema());
    END LOOP;
END $$;

-- A subscription's documents are numbered from 1. Unlike a revision, that says nothing of other tenants' writes.
ALTER TABLE subscriptions ADD edition integer NOT NULL DEFAULT 1;

-- The editions that have been replaced or deleted, for as long as a job that they may have sent is kept.
CREATE TABLE past_editions (
    lane     bigint NOT NULL,
    edition  integer NOT NULL,
    sealed   bytea NOT NULL,
    digests  text[] NOT NULL, -- of its transforms
    tail     bigint NOT NULL, -- it sent no later job
    ended_at timestamptz NOT NULL DEFAULT hub_now(),
    PRIMARY KEY (lane, edition)
);
CREATE INDEX ON past_editions USING gin (digests);
CREATE INDEX ON past_editions (ended_at);

ALTER TABLE tenants
    ADD rules_revision    bigint NOT NULL DEFAULT 0, -- `revision` when a rule last changed that bears on what is sent
    ADD retention_seconds float8; -- as its document states it; `Infinity` lifts the default
UPDATE tenants SET rules_revision = revision WHERE revision <> 0;
CREATE INDEX ON tenants (tenant) WHERE retention_seconds < 'Infinity';

-- The documents that tenants, and the defaults, had before each change of their rules.
CREATE TABLE past_rules (
    tenant         text COLLATE "C" NOT NULL,
    until_revision bigint NOT NULL,
    document       text NOT NULL,
    secrets        bytea,
    digests        text[] NOT NULL, -- of its transforms
    ended_at       timestamptz NOT NULL DEFAULT hub_now(),
    PRIMARY KEY (tenant, until_revision)
);
CREATE INDEX ON past_rules USING gin (digests);
CREATE INDEX ON past_rules (ended_at);

-- The uploads that are gone, and that a past edition or past rules ran.
CREATE TABLE past_plugins (
    digest text COLLATE "C" PRIMARY KEY,
    wasm   bytea NOT NULL
);

CREATE FUNCTION is_past_plugin(digest text) RETURNS boolean LANGUAGE sql STABLE
    RETURN EXISTS (SELECT FROM past_editions WHERE digests @> ARRAY[digest COLLATE "default"])
        OR EXISTS (SELECT FROM past_rules WHERE digests @> ARRAY[digest COLLATE "default"]);

CREATE FUNCTION keep_past_plugin() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO past_plugins SELECT OLD.digest, OLD.wasm WHERE is_past_plugin(OLD.digest) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- It fires after the foreign keys have been checked, so it sees any write that has just taken a pin away.
CREATE TRIGGER keep_past_plugin AFTER DELETE ON plugins FOR EACH ROW EXECUTE FUNCTION keep_past_plugin();

-- How far each tenant's `retention` has come.
CREATE TABLE retention_progress (
    tenant    text COLLATE "C" PRIMARY KEY,
    events_at timestamptz NOT NULL DEFAULT 'epoch', -- every earlier event is erased
    quoted_at timestamptz -- since when an error or a stored answer may quote an event that it has erased
);
CREATE INDEX ON retention_progress (quoted_at) WHERE quoted_at IS NOT NULL;
