-- Whatever may quote an event is stored compressed and sealed, in the columns that are added here. The rows that
-- earlier releases stored stay as they are, with those columns NULL.
UPDATE schema_version SET version = 22, compatible_from = 22;

-- `sealed` has the event's attributes, and its data if that is small. Larger data is sealed by itself, in `data`.
-- Beside it, `attributes` has only a label: a keyed hash of the subject, or nothing if there is no subject.
ALTER TABLE event_inbox ADD sealed bytea;

-- The subject of an event that is not sealed, or the label of one that is. A label begins with a control character,
-- which no subject has.
CREATE FUNCTION subject_or_label(attributes text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN CASE WHEN starts_with(attributes, '{') THEN attributes::json ->> 'subject' ELSE nullif(attributes, '') END;

-- It gives what it gave for every row that exists, so the index `event_subjects` need not be built again.
CREATE OR REPLACE FUNCTION subject_of(attributes text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN btrim(subject_or_label(attributes));

CREATE FUNCTION older_event(of_key uuid, of_week date) RETURNS TABLE (tenant text, attributes text, sealed bytea, data bytea)
LANGUAGE plpgsql STABLE ROWS 1 AS $$
BEGIN
    RETURN QUERY EXECUTE 'SELECT tenant, attributes, sealed, data FROM event_inbox WHERE key = $1 AND week = $2'
    USING of_key, of_week;
END $$;

-- A key names an event only within its week: a producer may use an id again once it no longer counts as a duplicate.
CREATE FUNCTION event_of(of_key uuid, of_time timestamptz)
RETURNS TABLE (tenant text, attributes text, sealed bytea, data bytea) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT tenant, attributes, sealed, data FROM event_inbox
    WHERE key = of_key AND week = week_of(of_time) AND week >= recent_weeks_begin()
    UNION ALL
    SELECT * FROM older_event(of_key, week_of(of_time)) WHERE week_of(of_time) < recent_weeks_begin()
    LIMIT 1;
END;

-- An error is readable up to where a plugin's own words begin. If it has any, all of it is sealed too.
ALTER TABLE lanes ADD sealed_error bytea;
ALTER TABLE tenants ADD sealed_error bytea;

ALTER TABLE delivery_attempts
    ADD sealed_error    bytea,
    ADD sealed_response bytea,
    ADD sealed_log      bytea,
    ADD batch           int8range, -- the sequences of the jobs that share its response
    -- The next three are what the body was made from, beside the event.
    ADD edition         integer,
    ADD rules_revision  bigint,
    ADD clock           timestamptz, -- the time that its plugins were given
    ADD body_sha256     bytea; -- NULL if the sink was given nothing

-- All the attempts at one job. Only the statement for the earlier weeks is planned each time.
CREATE FUNCTION attempts_at(of_lane bigint, of_sequence bigint) RETURNS SETOF delivery_attempts LANGUAGE plpgsql STABLE AS $$
DECLARE
    of_week date := lane_week(of_lane, of_sequence);
BEGIN
    IF of_week >= week_of(hub_now()) - 14 THEN
        RETURN QUERY SELECT a.* FROM unnest('{0,1,2,3,4}'::smallint[]) wanted, LATERAL (
            SELECT * FROM delivery_attempts WHERE lane = of_lane AND outcome = wanted AND sequence = of_sequence
                AND week = of_week AND week >= recent_weeks_begin() - 7 OFFSET 0) a;
    ELSE
        RETURN QUERY EXECUTE 'SELECT * FROM delivery_attempts
            WHERE lane = $1 AND outcome = ANY (''{0,1,2,3,4}'') AND sequence = $2 AND week = $3'
        USING of_lane, of_sequence, of_week;
    END IF;
END $$;

-- `sealed` has a record's key, its headers and the beginning of its value. A longer value is whole in `sealed_value`.
ALTER TABLE rejected_records ADD sealed bytea, ADD sealed_value bytea, ADD sealed_reason bytea,
    ALTER headers DROP NOT NULL, ALTER reason DROP NOT NULL;
ALTER TABLE dead_letters ADD sealed bytea, ADD sealed_value bytea, ALTER headers DROP NOT NULL;

ALTER TABLE erasures ADD sealed_subject bytea;

-- The hash of an owed job's subject is keyed. A hub keys those that are not, before their lane sends.
ALTER TABLE delivery_retries ADD is_keyed boolean NOT NULL DEFAULT false;
ALTER TABLE delivery_retries ALTER is_keyed SET DEFAULT true;
CREATE INDEX ON delivery_retries (lane, sequence) WHERE NOT is_keyed AND subject IS NOT NULL;

-- These two have their owner's rights, because the role that serves may not change the logs. Each statement names
-- one week, so it opens one partition.

-- Only a hub can open an event, so it passes what is left of each.
DROP FUNCTION erase_events, erase_attempts;
CREATE FUNCTION erase_events(of_tenant text, keys uuid[], times timestamptz[], remains text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part record;
BEGIN
    FOR part IN SELECT week_of(at) AS week, array_agg(key) AS keys, array_agg(remain) AS remains
                FROM unnest(keys, times, remains) e (key, at, remain) WHERE is_erased(remain) GROUP BY 1 LOOP
        EXECUTE 'UPDATE event_inbox SET sealed = NULL, data = NULL, attributes = $3[array_position($2, key)]
                 WHERE week = $1 AND key = ANY ($2) AND (tenant = $4 COLLATE "C") IS TRUE'
        USING part.week, part.keys, part.remains, of_tenant;
    END LOOP;
END $$;

-- Takes all that may identify an event out of these jobs' attempts. The jobs of one batch share a response, so its
-- copies go too. Where `batched` is set, the copies that are not sealed are found by comparing them.
CREATE FUNCTION erase_attempts(of_lanes bigint[], sequences bigint[], weeks date[], batched boolean[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    part   record;
    shared record;
    rows   text := 'unnest($2, $3, $4) j (of_lane, of_sequence, batched), unnest(''{0,1,2,3,4}''::smallint[]) wanted, LATERAL (
        SELECT ctid, * FROM delivery_attempts
        WHERE week = $1 AND lane = of_lane AND outcome = wanted AND sequence = of_sequence OFFSET 0) a';
BEGIN
    FOR part IN SELECT week, array_agg(lane) AS lanes, array_agg(sequence) AS sequences, array_agg(is_batched) AS batched
                FROM unnest(of_lanes, sequences, weeks, batched) j (lane, sequence, week, is_batched) GROUP BY week LOOP
        IF true = ANY (part.batched) THEN
            FOR shared IN EXECUTE 'SELECT lane, batch, response, min(at) AS first, max(at) AS last,
                    coalesce(batch, int8range(min(sequence) - 1000, max(sequence) + 1001)) AS span
                FROM ' || rows || ' WHERE batched AND (batch IS NOT NULL OR response IS NOT NULL) GROUP BY lane, batch, response'
                USING part.week, part.lanes, part.sequences, part.batched
            LOOP
                UPDATE delivery_attempts SET response = NULL, sealed_response = NULL, batch = NULL
                WHERE lane = shared.lane AND outcome = ANY ('{0,1,3}')
                  AND sequence >= lower(shared.span) AND sequence < upper(shared.span)
                  AND (batch = shared.batch OR response = shared.response
                       AND at BETWEEN shared.first - interval '1 second' AND shared.last + interval '1 second');
            END LOOP;
        END IF;

        EXECUTE 'UPDATE delivery_attempts SET response = NULL, log = NULL, error = without_plugin_message(error),
                sealed_error = NULL, sealed_response = NULL, sealed_log = NULL, batch = NULL,
                edition = NULL, rules_revision = NULL, clock = NULL, body_sha256 = NULL,
                     sealed_request = NULL, converters_revision = NULL
            WHERE week = $1 AND ctid = ANY (array(SELECT a.ctid FROM ' || rows || '))'
        USING part.week, part.lanes, part.sequences, part.batched;
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION erase_events, erase_attempts FROM PUBLIC;
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION erase_events SET search_path = %I, pg_temp', current_schema());
    EXECUTE format('ALTER FUNCTION erase_attempts SET search_path = %I, pg_temp', current_schema());
END $$;
