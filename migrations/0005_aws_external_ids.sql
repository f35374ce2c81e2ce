UPDATE schema_version SET version = 5;

-- Each tenant's AWS external id is derived from this one row. Tenants paste those ids into their
-- roles' trust policies, so it never changes.
CREATE TABLE aws_seed (seed uuid NOT NULL);
INSERT INTO aws_seed VALUES (gen_random_uuid());
