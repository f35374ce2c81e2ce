UPDATE schema_version SET version = 17, compatible_from = 17;

-- A rule that a document leaves out now comes from the defaults, and `[]` lifts a default. Documents held `[]`
-- for these two rules where nothing was stated. They are changed as text, since a plugin's config may be JSON
-- that Postgres cannot read.
UPDATE tenants SET document = regexp_replace(document, ',"client_cert_urls":\[\]\}$', '}');
UPDATE tenants SET document = replace(document, '"transform":[],', '')
WHERE tenant NOT IN (SELECT tenant FROM tenant_pins);

-- The defaults are the document of the tenant with no name.
INSERT INTO tenants (tenant) VALUES ('');

-- Names that differ only in case have the same ASCII letters. Postgres' own `lower` depends on its locale.
CREATE FUNCTION ascii_letters_of(tenant text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN lower(regexp_replace(tenant COLLATE "C", '[^ -~]', '', 'g'));
CREATE INDEX ON tenants (ascii_letters_of(tenant));
CREATE INDEX ON api_keys (ascii_letters_of(tenant));
CREATE INDEX ON subscription_totals (ascii_letters_of(tenant));

-- A deleted tenant's subscriptions leave no rows. This tells an index in memory that their lanes are gone.
ALTER TABLE tenants ADD last_deleted_lane bigint NOT NULL DEFAULT 0;
CREATE INDEX ON subscriptions (tenant) WHERE status = 'deleted';

WITH gone AS (
    DELETE FROM subscriptions WHERE tenant IN (SELECT tenant FROM tenants WHERE status = 'deleted')
    RETURNING tenant, lane, revision)
UPDATE tenants t SET last_deleted_lane = g.lane, revision = greatest(t.revision, g.revision)
FROM (SELECT tenant, max(lane) AS lane, max(revision) AS revision FROM gone GROUP BY tenant) g
WHERE t.tenant = g.tenant;
DELETE FROM subscription_totals WHERE tenant IN (SELECT tenant FROM tenants WHERE status = 'deleted');

-- The values of a URL's query are sealed with a subscription's secrets. `migrate` has no key, so a hub rewrites
-- the subscriptions that are marked here.
ALTER TABLE subscriptions ADD needs_rewriting boolean NOT NULL DEFAULT false;
UPDATE subscriptions SET needs_rewriting = true WHERE document ~ '"(token_)?url":"[^"]*\?';
CREATE INDEX ON subscriptions (lane) WHERE needs_rewriting;

-- What an erasure finds a record by. A hub fills these in for the records that are not yet labelled.
DO $$
DECLARE
    records text;
BEGIN
    FOREACH records IN ARRAY ARRAY['rejected_records', 'dead_letters'] LOOP
        EXECUTE format($each$
            ALTER TABLE %1$I
                ADD is_labelled  boolean NOT NULL DEFAULT false,
                ADD owner        text COLLATE "C", -- empty if it names no tenant, and NULL if what it names cannot be one
                ADD subject_hash bigint, -- keyed
                ADD event_key    uuid; -- from its owner, source and id
            ALTER TABLE %1$I ALTER is_labelled SET DEFAULT true;
            CREATE INDEX ON %1$I (id) WHERE NOT is_labelled;
            CREATE INDEX ON %1$I (owner);
            CREATE INDEX ON %1$I (subject_hash, id);
            CREATE INDEX ON %1$I (event_key);
        $each$, records);
    END LOOP;
END $$;

ALTER TABLE erasures
    DROP rejected_after,
    DROP dead_after,
    ADD unowned_key           uuid, -- the key that its one event has in a record which names no tenant
    ADD unowned_rejected      bigint[] NOT NULL DEFAULT '{}', -- the first records that fit it, and name no tenant
    ADD unowned_dead_letters  bigint[] NOT NULL DEFAULT '{}',
    ADD unowned_records       bigint NOT NULL DEFAULT 0;
