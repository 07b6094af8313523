-- Frozen: a hash of the nonce of the signed quote that the claim spent.
ALTER TABLE settlements ADD quote BLOB;
CREATE UNIQUE INDEX spent_quotes ON settlements (quote) WHERE quote IS NOT NULL;

-- The secrets that sign quotes and bind challenges. The newest is the one in use.
CREATE TABLE quote_keys (
    seq INTEGER PRIMARY KEY,
    seed BLOB NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

-- The PaymentIntents of direct mode, until each has been captured or cancelled.
CREATE TABLE intents (
    id TEXT PRIMARY KEY,
    settlement BLOB NOT NULL,
    expires_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX intents_by_expiry ON intents (expires_ms);
