-- This comes first, so that the totals below miss no write, whatever the isolation level.
LOCK TABLE subscriptions IN SHARE ROW EXCLUSIVE MODE;

UPDATE schema_version SET version = 10;

-- What each tenant's subscriptions count toward its limits, so that a write need not add them all up.
-- Triggers keep it, so it stays right while an older hub writes too.
CREATE TABLE subscription_totals (
    tenant         text COLLATE "C" PRIMARY KEY,
    subscriptions  bigint NOT NULL,
    selector_bytes bigint NOT NULL
);

-- Adds the rows in `changed` to the totals, multiplied by the trigger's argument.
CREATE FUNCTION add_to_totals() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    INSERT INTO subscription_totals AS t
    SELECT tenant, TG_ARGV[0]::int * count(*), TG_ARGV[0]::int * sum(selector_bytes)
    FROM changed WHERE status <> 'deleted' GROUP BY tenant
    ON CONFLICT (tenant) DO UPDATE SET subscriptions = t.subscriptions + excluded.subscriptions,
        selector_bytes = t.selector_bytes + excluded.selector_bytes;
    RETURN NULL;
END $$;

REVOKE ALL ON FUNCTION add_to_totals FROM PUBLIC;
DO $$ BEGIN
    EXECUTE format('ALTER FUNCTION add_to_totals SET search_path = %I, pg_temp', current_schema());
END $$;

CREATE TRIGGER add_inserted AFTER INSERT ON subscriptions REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION add_to_totals('1');
CREATE TRIGGER add_updated AFTER UPDATE ON subscriptions REFERENCING NEW TABLE AS changed
    EXECUTE FUNCTION add_to_totals('1');
CREATE TRIGGER subtract_updated AFTER UPDATE ON subscriptions REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION add_to_totals('-1');
CREATE TRIGGER subtract_deleted AFTER DELETE ON subscriptions REFERENCING OLD TABLE AS changed
    EXECUTE FUNCTION add_to_totals('-1');

INSERT INTO subscription_totals
SELECT tenant, count(*), sum(selector_bytes) FROM subscriptions WHERE status <> 'deleted' GROUP BY tenant;
