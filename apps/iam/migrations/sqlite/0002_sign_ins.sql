-- The seed of the key that signs wallets' tokens.
CREATE TABLE token_key (
    one  INTEGER PRIMARY KEY CHECK (one = 1),
    seed BLOB NOT NULL
) STRICT;

-- A hash of the address and nonce of each sign-in, for as long as its message could be sent again.
CREATE TABLE sign_ins (
    seq        INTEGER PRIMARY KEY,
    nonce      BLOB NOT NULL UNIQUE,
    expires_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX sign_ins_by_expiry ON sign_ins (expires_ms);
