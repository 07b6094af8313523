-- What an org has set aside, and cannot spend from its balance.
ALTER TABLE balances ADD reserved INTEGER NOT NULL DEFAULT 0 CHECK (reserved >= 0);
ALTER TABLE transfers ADD funding TEXT NOT NULL DEFAULT 'balance';

-- Crawlers' single-use tokens. `id` is a hash of one, and the settlement id of what it pays for.
-- The entries whose cause is 'reserve' or 'release' have its `seq` as their source.
CREATE TABLE tokens (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL UNIQUE,
    org TEXT NOT NULL,
    value INTEGER NOT NULL,
    spent INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX unspent_tokens ON tokens (org) WHERE NOT spent;
