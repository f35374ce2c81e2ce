UPDATE schema_version SET version = 15;

-- This reads the events of every tenant that has had an erasure. Running hubs go on meanwhile.
INSERT INTO erased_keys AS k
SELECT key, max(week) FROM event_inbox
WHERE tenant IN (SELECT tenant FROM erasures WHERE erased > 0) AND is_erased(attributes)
GROUP BY key
ON CONFLICT (key) DO UPDATE SET week = greatest(k.week, excluded.week);
