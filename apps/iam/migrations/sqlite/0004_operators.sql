ALTER TABLE orgs ADD suspended INTEGER NOT NULL DEFAULT FALSE;
ALTER TABLE keys ADD read_only INTEGER NOT NULL DEFAULT FALSE;

CREATE INDEX suspended_orgs ON orgs (id) WHERE suspended;

-- Append-only: what has been done to orgs. `actor` is the id of the key that did it.
CREATE TABLE acts (
    seq        INTEGER PRIMARY KEY,
    type       TEXT NOT NULL,
    org        TEXT NOT NULL,
    actor      TEXT NOT NULL,
    detail     TEXT NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX acts_by_org ON acts (org, seq);

-- The console's recent forms, so that one which is sent twice is carried out once.
CREATE TABLE forms (
    digest     BLOB PRIMARY KEY,
    done       INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX forms_by_age ON forms (created_ms);
