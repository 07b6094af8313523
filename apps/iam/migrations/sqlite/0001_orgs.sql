CREATE TABLE orgs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    name TEXT NOT NULL,
    super_admin INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE UNIQUE INDEX one_admin_org ON orgs (super_admin) WHERE super_admin;

CREATE TABLE keys (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL REFERENCES orgs (id),
    name TEXT NOT NULL,
    sha256 BLOB NOT NULL UNIQUE,
    created_ms INTEGER NOT NULL,
    revoked_ms INTEGER
) STRICT;

CREATE INDEX keys_by_org ON keys (org, seq);
CREATE INDEX revoked_keys ON keys (revoked_ms) WHERE revoked_ms IS NOT NULL;
