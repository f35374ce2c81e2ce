-- The people behind a sign-in and a portal.
UPDATE schema_version SET version = 26, compatible_from = 26;

-- A person who signed in with OIDC has these two, and in `key` a hash of their subject.
ALTER TABLE sign_ins ADD person text, ADD groups text[];

ALTER TABLE portals
    ADD actor         text, -- the platform's name for its user
    ADD was_suspended boolean NOT NULL DEFAULT false; -- it ended because its tenant was suspended
