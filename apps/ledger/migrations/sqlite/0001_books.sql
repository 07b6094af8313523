-- The asset address that makes this deployment's signatures worthless anywhere else.
CREATE TABLE identity (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    asset TEXT NOT NULL
) STRICT;

-- Amounts are millionths of a US dollar. A balance is the sum of its org's entries.
CREATE TABLE balances (
    org TEXT PRIMARY KEY,
    available INTEGER NOT NULL CHECK (available >= 0),
    pending INTEGER NOT NULL CHECK (pending >= 0)
) STRICT, WITHOUT ROWID;

CREATE TABLE deposits (
    seq INTEGER PRIMARY KEY,
    ref TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    amount INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

-- One row for each settlement whose money passes through the ledger.
CREATE TABLE transfers (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL,
    state TEXT NOT NULL,
    payer TEXT NOT NULL,
    payee TEXT NOT NULL,
    amount INTEGER NOT NULL,
    listing TEXT NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX refusals ON transfers (created_ms) WHERE state = 'refused';

-- Append-only. The entries of one cause sum to zero. `source` is the seq of a deposit when the
-- cause is 'deposit', and of a transfer otherwise.
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY,
    cause TEXT NOT NULL,
    source INTEGER NOT NULL,
    org TEXT NOT NULL,
    account TEXT NOT NULL,
    amount INTEGER NOT NULL
) STRICT;

-- Append-only. It holds no signature, nonce, key or URL.
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    type TEXT NOT NULL,
    ref TEXT NOT NULL,
    actor TEXT NOT NULL,
    beneficiary TEXT NOT NULL,
    amount INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;
