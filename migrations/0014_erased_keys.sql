UPDATE schema_version SET version = 14;

-- What must not be stored again if Kafka is read again: the key of each erased event, and the start of the
-- fingerprint of each deleted record. A row goes when retention drops its week.
CREATE TABLE erased_keys (
    key  uuid PRIMARY KEY,
    week date NOT NULL
);
CREATE INDEX ON erased_keys (week);

CREATE OR REPLACE FUNCTION erase_events(of_tenant text, keys uuid[], times timestamptz[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    FOR n IN 1 .. cardinality(keys) LOOP
        UPDATE event_inbox SET data = NULL, attributes = (
            SELECT '{"-erased": true,' || substr(json_object_agg(a.key, a.value)::text, 2) FROM json_each(attributes::json) a
            WHERE a.key IN ('specversion', 'id', 'source', 'tenantid', 'time',
                            'type', 'resourcetype', 'eventtype', 'schemaversion', 'systemevent'))
        WHERE key = keys[n] AND week = week_of(times[n]) AND (tenant = of_tenant COLLATE "C") IS TRUE;

        INSERT INTO erased_keys AS k VALUES (keys[n], week_of(times[n]))
        ON CONFLICT (key) DO UPDATE SET week = greatest(k.week, excluded.week);
    END LOOP;
END $$;

DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION erase_events SET search_path = %I, pg_temp', current_schema());
END $$;
