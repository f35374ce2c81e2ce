UPDATE schema_version SET version = 11;

-- A tenant needs no row here. One without is active, and has no rules.
CREATE TABLE tenants (
    tenant             text COLLATE "C" PRIMARY KEY,
    status             text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'suspended', 'deleting', 'deleted')),
    document           text NOT NULL DEFAULT '{}', -- JSON: its name and the operator's rules
    version            bigint NOT NULL DEFAULT 0, -- goes up with each new document
    revision           bigint NOT NULL DEFAULT 0, -- from subscription_counter, when its rules changed or it was deleted
    deletions          integer NOT NULL DEFAULT 0, -- part of its AWS external id
    transform_error    text,
    transform_error_at timestamptz
);
CREATE INDEX ON tenants (revision);

-- The foreign key keeps an operator's upload for as long as a tenant's rules use it.
CREATE TABLE tenant_pins (
    tenant text COLLATE "C" NOT NULL,
    owner  text COLLATE "C" NOT NULL DEFAULT '' CHECK (owner = ''),
    name   text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant, name, digest),
    FOREIGN KEY (owner, name, digest) REFERENCES plugins
);
CREATE INDEX ON tenant_pins (owner, name, digest);

ALTER TABLE api_keys
    ADD name     text,
    ADD from_api boolean NOT NULL DEFAULT false; -- such a key cannot change the catalog
CREATE INDEX ON api_keys (tenant, id);

ALTER TABLE idempotency_keys
    ADD tenant       text COLLATE "C",
    ADD shows_events boolean NOT NULL DEFAULT false; -- the answer may hold an event's data
CREATE INDEX ON idempotency_keys (tenant, shows_events) WHERE tenant IS NOT NULL;

-- A running erasure with neither a subject nor an event erases its whole tenant.
CREATE TABLE erasures (
    number         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id             uuid NOT NULL UNIQUE,
    tenant         text COLLATE "C" NOT NULL,
    subject        text, -- forgotten at the end
    event_key      uuid,
    erased         bigint NOT NULL DEFAULT 0,
    requested_at   timestamptz NOT NULL DEFAULT hub_now(),
    finished_at    timestamptz,
    not_before     timestamptz NOT NULL DEFAULT now(),
    reloaded_at    timestamptz, -- when it last told lanes to let go of an erased event
    events_at      timestamptz NOT NULL DEFAULT 'epoch', -- with the next two, how far it has come
    rejected_after bigint NOT NULL DEFAULT 0,
    dead_after     bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON erasures (tenant, number);
CREATE INDEX ON erasures (tenant, number) WHERE finished_at IS NULL;

-- Stops hubs that do not know this version from starting. A write calls it when they would ignore what it stores.
CREATE FUNCTION require_version(needed bigint) RETURNS void LANGUAGE sql SECURITY DEFINER
BEGIN ATOMIC
    UPDATE schema_version SET compatible_from = least(needed, version) WHERE compatible_from < needed;
END;

-- Spaces around a subject do not count, since people type it into searches.
CREATE FUNCTION subject_of(attributes text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN btrim(attributes::json ->> 'subject');

CREATE FUNCTION subject_key(tenant text, subject text) RETURNS bigint LANGUAGE sql IMMUTABLE
    RETURN hashtextextended((tenant || ' ' || subject) COLLATE "C", 0);

-- `migrate` then builds it for each week that exists, without blocking writes. New weeks get it by themselves.
CREATE INDEX event_subjects ON ONLY event_inbox (subject_key(tenant, subject_of(attributes)), received_at);

-- No producer can give an attribute this name.
CREATE FUNCTION is_erased(attributes text) RETURNS boolean LANGUAGE sql IMMUTABLE
    RETURN starts_with(attributes, '{"-erased"');

-- A plugin's own words may quote an event.
CREATE FUNCTION without_plugin_message(error text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN regexp_replace(error, '( plugin `[^`]*` failed): .*', '\1');

-- The next three have their owner's rights, because the role that serves may not change the logs.

CREATE FUNCTION erase_events(of_tenant text, keys uuid[], times timestamptz[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    FOR n IN 1 .. cardinality(keys) LOOP
        UPDATE event_inbox SET data = NULL, attributes = (
            SELECT '{"-erased": true,' || substr(json_object_agg(a.key, a.value)::text, 2) FROM json_each(attributes::json) a
            WHERE a.key IN ('specversion', 'id', 'source', 'tenantid', 'time',
                            'type', 'resourcetype', 'eventtype', 'schemaversion', 'systemevent'))
        WHERE key = keys[n] AND week = week_of(times[n]) AND (tenant = of_tenant COLLATE "C") IS TRUE;
    END LOOP;
END $$;

-- Takes the responses and the plugins' words out of these jobs' attempts. The jobs of one batch share a
-- response, so where `batched` is set the copies go too.
CREATE FUNCTION erase_attempts(of_lanes bigint[], sequences bigint[], weeks date[], batched boolean[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    found_one record;
BEGIN
    FOR found_one IN
        SELECT a.*, j.batched FROM unnest(of_lanes, sequences, weeks, batched) j (lane, sequence, week, batched),
            unnest('{0,1,2,3,4}'::smallint[]) o, LATERAL (
                SELECT * FROM delivery_attempts
                WHERE lane = j.lane AND outcome = o AND sequence = j.sequence AND week = j.week OFFSET 0) a
        WHERE a.response IS NOT NULL OR a.log IS NOT NULL OR a.error <> without_plugin_message(a.error)
    LOOP
        UPDATE delivery_attempts SET response = NULL, log = NULL, error = without_plugin_message(error)
        WHERE lane = found_one.lane AND outcome = found_one.outcome AND sequence = found_one.sequence
          AND week = found_one.week;
        IF found_one.batched AND found_one.response IS NOT NULL THEN
            UPDATE delivery_attempts SET response = NULL
            WHERE lane = found_one.lane AND outcome = ANY ('{0,1,3}') AND response = found_one.response
              AND sequence BETWEEN found_one.sequence - 1000 AND found_one.sequence + 1000
              AND at BETWEEN found_one.at - interval '1 second' AND found_one.at + interval '1 second';
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION delete_events(of_tenant text, keys uuid[], times timestamptz[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM tenants WHERE tenant = of_tenant COLLATE "C" AND status = 'deleting') THEN
        RAISE EXCEPTION 'this tenant is not being deleted';
    END IF;
    FOR n IN 1 .. cardinality(keys) LOOP
        DELETE FROM event_inbox WHERE key = keys[n] AND week = week_of(times[n]) AND (tenant = of_tenant COLLATE "C") IS TRUE;
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION require_version, erase_events, erase_attempts, delete_events FROM PUBLIC;
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['require_version', 'erase_events', 'erase_attempts', 'delete_events'] LOOP
        EXECUTE format('ALTER FUNCTION %I SET search_path = %I, pg_temp', name, current_schema());
    END LOOP;
END $$;
