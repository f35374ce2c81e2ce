-- Every write to a subscription locks the one counter of revisions. Each is therefore one call of a function, which
-- holds that lock across no round trip.
UPDATE schema_version SET version = 25, compatible_from = 25;

-- The nanoseconds that its filters may take for each event, beyond what ordinary ones do.
ALTER TABLE subscriptions ADD filter_cost bigint NOT NULL DEFAULT 0;
ALTER TABLE subscription_totals ADD filter_cost bigint NOT NULL DEFAULT 0;

-- Adds the rows in `changed` to the totals, multiplied by the trigger's argument.
CREATE OR REPLACE FUNCTION add_to_totals() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO subscription_totals AS t
    SELECT tenant, TG_ARGV[0]::int * count(*), TG_ARGV[0]::int * sum(selector_bytes), TG_ARGV[0]::int * sum(filter_cost)
    FROM changed WHERE status <> 'deleted' GROUP BY tenant
    ON CONFLICT (tenant) DO UPDATE SET subscriptions = t.subscriptions + excluded.subscriptions,
        selector_bytes = t.selector_bytes + excluded.selector_bytes, filter_cost = t.filter_cost + excluded.filter_cost;
    RETURN NULL;
END $$;

DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION add_to_totals SET search_path = %I, pg_temp', current_schema());
END $$;

-- Only the hub can work out what a filter costs.
UPDATE subscriptions SET needs_rewriting = true WHERE strpos(document, '"sql":') > 0;

CREATE FUNCTION next_revision() RETURNS bigint LANGUAGE sql
BEGIN ATOMIC
    UPDATE subscription_counter SET value = value + 1 RETURNING value;
END;

-- What every change to a subscription leaves behind: its entry in the audit trail, and the edition that it ends, if any.
CREATE TYPE subscription_trace AS (entry audit, sealed_edition bytea, digests text[], is_pull boolean);

CREATE FUNCTION leave_trace(trace subscription_trace, old subscriptions, last_sequence bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (actor, tenant, action, target, changes, is_private)
    SELECT actor, tenant, action, target, changes, is_private FROM (SELECT (trace.entry).*) e WHERE actor IS NOT NULL;
    INSERT INTO past_editions (lane, edition, sealed, digests, tail)
    SELECT old.lane, old.edition, trace.sealed_edition, trace.digests, last_sequence WHERE trace.sealed_edition IS NOT NULL;
END $$;

CREATE TYPE subscription_write AS (
    id uuid, tenant text COLLATE "C",
    revision bigint, -- the one that it must still have, or NULL for a new subscription
    status text, disabled_reason text, document text, secrets bytea, selector_bytes integer, filter_cost bigint,
    has_had_batches boolean, is_pushed boolean,
    idle_seconds float8, -- how long it lives unread
    retry_all boolean, reset boolean, has_new_sink boolean,
    plugins text[], digests text[], trace subscription_trace,
    most_subscriptions bigint, most_selector_bytes bigint, most_filter_cost bigint); -- NULL: no limit

-- The uploads that a subscription's plugins stand for. They cannot be deleted until the commit.
CREATE FUNCTION uploads_of(w subscription_write) RETURNS TABLE (owner text, name text, digest text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT found.owner::text, l.name, l.digest FROM unnest(w.plugins, w.digests) l (name, digest),
    LATERAL (SELECT p.owner FROM plugins p WHERE p.owner IN (w.tenant, '') AND p.name = l.name AND p.digest = l.digest
             ORDER BY p.owner DESC LIMIT 1 FOR KEY SHARE) found;
END $$;

-- Why the write may not replace `old`, if there is a reason. A tenant that is over a lowered limit may still shrink.
CREATE FUNCTION refusal_of(w subscription_write, old subscriptions) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    total      subscription_totals := (SELECT t FROM subscription_totals t WHERE tenant = w.tenant);
    more_bytes bigint := w.selector_bytes - coalesce(old.selector_bytes, 0);
    more_cost  bigint := w.filter_cost - coalesce(old.filter_cost, 0);
BEGIN
    IF w.revision IS DISTINCT FROM old.revision THEN
        RETURN 'outdated';
    ELSIF old.lane IS NULL AND (SELECT status IN ('deleting', 'deleted') FROM tenants WHERE tenant = w.tenant) THEN
        RETURN 'tenant_deleted';
    ELSIF old.lane IS NULL AND coalesce(total.subscriptions, 0) >= w.most_subscriptions THEN
        RETURN 'too_many';
    ELSIF more_bytes > 0 AND coalesce(total.selector_bytes, 0) + more_bytes > w.most_selector_bytes THEN
        RETURN 'selectors_too_large';
    ELSIF more_cost > 0 AND coalesce(total.filter_cost, 0) + more_cost > w.most_filter_cost THEN
        RETURN 'filters_too_costly';
    ELSIF (SELECT count(*) FROM uploads_of(w)) < cardinality(w.plugins) THEN
        RETURN 'outdated';
    END IF;
    RETURN NULL;
END $$;

-- Creates a subscription, or saves one and makes its lane reload. With a `refusal`, nothing has changed.
CREATE FUNCTION write_subscription(
    w subscription_write, OUT refusal text, OUT of_lane bigint, OUT new_revision bigint, OUT new_tail bigint,
    OUT new_generation bigint)
LANGUAGE plpgsql AS $$
DECLARE
    old               subscriptions;
    is_newly_disabled boolean;
BEGIN
    PERFORM FROM subscription_counter FOR UPDATE;
    SELECT * INTO old FROM subscriptions WHERE id = w.id FOR UPDATE;
    refusal := refusal_of(w, old);
    IF refusal IS NOT NULL THEN
        RETURN;
    END IF;
    new_revision := next_revision();

    IF old.lane IS NULL THEN
        INSERT INTO subscriptions (id, tenant, revision, status, document, secrets, selector_bytes, filter_cost, has_had_batches)
        VALUES (w.id, w.tenant, new_revision, w.status, w.document, w.secrets, w.selector_bytes, w.filter_cost, w.has_had_batches)
        RETURNING lane INTO of_lane;
        INSERT INTO lanes (lane, expires_at) VALUES (of_lane, now() + make_interval(secs => w.idle_seconds));
        INSERT INTO lane_tails (lane, wanted) VALUES (of_lane, w.is_pushed) RETURNING tail, generation INTO new_tail, new_generation;
    ELSE
        of_lane := old.lane;
        UPDATE subscriptions SET revision = new_revision, updated_at = now(), status = w.status,
            edition = edition + ((w.trace).sealed_edition IS NOT NULL)::int,
            disabled_reason = w.disabled_reason, document = w.document, secrets = w.secrets,
            selector_bytes = w.selector_bytes, filter_cost = w.filter_cost, has_had_batches = has_had_batches OR w.has_had_batches
        WHERE lane = of_lane;

        is_newly_disabled := w.status = 'disabled' AND old.status <> 'disabled';
        INSERT INTO notices (lane, state, reason) SELECT of_lane, 'disabled', w.disabled_reason WHERE is_newly_disabled;

        -- A reset gives it a new chance before it is disabled. How its attempts went says nothing about a new sink.
        UPDATE lanes SET trusted_at = CASE WHEN w.reset THEN hub_now() ELSE trusted_at END,
            untrusted_since = CASE WHEN NOT w.reset THEN untrusted_since END,
            is_breaker_open = is_breaker_open AND NOT w.reset,
            announced_at = CASE WHEN is_newly_disabled THEN hub_now() ELSE announced_at END,
            failing_since = CASE WHEN NOT w.has_new_sink THEN failing_since END,
            recent_attempts = CASE WHEN w.has_new_sink THEN '' ELSE recent_attempts END,
            expires_at = now() + make_interval(secs => w.idle_seconds)
        WHERE lane = of_lane;

        UPDATE lane_tails SET generation = generation + 1, ready = true, wanted = (w.status = 'active' AND w.is_pushed),
            retry_generation = CASE WHEN w.retry_all THEN generation + 1 ELSE retry_generation END,
            reset_generation = CASE WHEN w.reset THEN generation + 1 ELSE reset_generation END
        WHERE lane = of_lane RETURNING tail, generation INTO new_tail, new_generation;

        DELETE FROM plugin_pins WHERE lane = of_lane;
    END IF;

    INSERT INTO plugin_pins (lane, owner, name, digest) SELECT of_lane, * FROM uploads_of(w) ON CONFLICT DO NOTHING;
    PERFORM leave_trace(w.trace, old, new_tail);
END $$;

-- Returns what stops the lane, or no row if there is no such subscription with that revision. NULL is any revision.
-- Its history is kept if the trace has its last edition.
CREATE FUNCTION delete_subscription(of_tenant text, of_id uuid, of_revision bigint, trace subscription_trace)
RETURNS TABLE (lane bigint, tail bigint, generation bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    old          subscriptions;
    last_cursor  bigint;
    settled      bigint;
    new_revision bigint;
BEGIN
    PERFORM FROM subscription_counter FOR UPDATE;
    SELECT * INTO old FROM subscriptions
    WHERE id = of_id AND tenant = of_tenant AND status <> 'deleted' AND revision = coalesce(of_revision, revision) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- Counting a backlog can be slow, so it comes before the tail is locked, which ingest waits for.
    SELECT cursor INTO last_cursor FROM lanes WHERE lane = old.lane FOR UPDATE;
    SELECT t.tail - backlog INTO settled FROM tail_of(old.lane) t, backlog_of(old.lane);
    DELETE FROM lanes WHERE lane = old.lane;
    DELETE FROM lane_tails WHERE lane = old.lane RETURNING lane, tail, generation + 1 INTO lane, tail, generation;
    PERFORM count_jobs(ARRAY[old.lane], '{cancelled}', ARRAY[tail - settled]);

    new_revision := next_revision();
    UPDATE subscriptions SET revision = new_revision, status = 'deleted', document = '', secrets = '',
        disabled_reason = NULL, updated_at = now(),
        last_tail = CASE WHEN trace.sealed_edition IS NOT NULL THEN tail END,
        acknowledged = CASE WHEN trace.is_pull THEN last_cursor ELSE 0 END
    WHERE lane = old.lane;
    DELETE FROM plugin_pins WHERE lane = old.lane;
    PERFORM leave_trace(trace, old, tail);
    RETURN NEXT;
END $$;

-- A write to a subscription, as ingest's index reads it. A write to a tenant has no `id`, and its last deleted lane.
-- A write to a converter has the status `converter`, and bears on every tenant.
CREATE TYPE indexed_write AS (lane bigint, id uuid, tenant text, revision bigint, document text, status text);

CREATE FUNCTION written_since(after bigint, most bigint) RETURNS SETOF indexed_write LANGUAGE sql STABLE
BEGIN ATOMIC
    (SELECT lane, id, tenant, revision, document, status FROM subscriptions WHERE revision > after ORDER BY revision LIMIT most)
    UNION ALL
    (SELECT last_deleted_lane, NULL, tenant, revision, document, status FROM tenants WHERE revision > after ORDER BY revision LIMIT most)
    UNION ALL
    (SELECT 0, NULL, '', revision, json_build_array(source, event_key, major, digest IS NOT NULL)::text, 'converter'
     FROM converters WHERE revision > after ORDER BY revision LIMIT most)
    ORDER BY revision LIMIT most;
END;

-- The first `most` writes after a revision, if they may bear on these tenants' events, and otherwise NULL.
CREATE FUNCTION missed_writes(after bigint, most bigint, of_tenants text[]) RETURNS indexed_write[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (SELECT count(*) = most OR bool_or(tenant = '' OR tenant = ANY (of_tenants)) FROM written_since(after, most)) THEN
        RETURN array(SELECT w FROM written_since(after, most) w);
    END IF;
    RETURN NULL;
END $$;
