UPDATE schema_version SET version = 6;

-- What Tenant Manager last said, so that it outlasts an outage and a restart. Unused without one.
CREATE TABLE active_tenants (tenant text COLLATE "C" PRIMARY KEY);
