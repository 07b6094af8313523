-- The Ed25519 keys that crawlers sign with. `id` is the JWK thumbprint.
CREATE TABLE crawler_keys (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    public_key BLOB NOT NULL,
    -- A JSON array.
    required_components TEXT NOT NULL
) STRICT;

CREATE INDEX crawler_keys_by_org ON crawler_keys (org, seq);
