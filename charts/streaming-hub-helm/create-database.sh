#!/bin/sh
# Creates the hub's role and database where they are missing, and sets the role's password.
set -eu

sql() { psql --no-psqlrc --set=ON_ERROR_STOP=1 --set=role="$HUB_ROLE" --set=database="$HUB_DATABASE" "$@"; }

# An administrator that is no superuser, as on a managed server, can give a database only to a role of its own.
sql <<'SQL'
SELECT NOT EXISTS (SELECT FROM pg_roles WHERE rolname = :'role') AS needs_role,
       NOT EXISTS (SELECT FROM pg_database WHERE datname = :'database') AS needs_database \gset
\if :needs_role
    CREATE ROLE :"role" LOGIN;
\endif
\if :needs_database
    GRANT :"role" TO CURRENT_USER;
    CREATE DATABASE :"database" OWNER :"role";
\endif
SQL

# psql sends only a hash, so the password cannot reach the server's log.
printf '%s\n%s\n' "$HUB_PASSWORD" "$HUB_PASSWORD" | sql --command='\password :"role"'
