ALTER TABLE keys ADD pay_only INTEGER NOT NULL DEFAULT FALSE;

-- Sign-ins to the console. Each stands for an API key, and ends when that is revoked.
CREATE TABLE sessions (
    seq        INTEGER PRIMARY KEY,
    sha256     BLOB NOT NULL UNIQUE,
    key_sha256 BLOB NOT NULL,
    expires_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX sessions_by_key ON sessions (key_sha256, seq);
CREATE INDEX sessions_by_expiry ON sessions (expires_ms);
