-- An account is a wallet's address or an org's id. It has a row once it has paid for anything.
-- Its grants add up to `credits`, `spent` and its holds.
CREATE TABLE accounts (
    account TEXT PRIMARY KEY,
    credits INTEGER NOT NULL CHECK (credits >= 0),
    spent   INTEGER NOT NULL CHECK (spent >= 0)
) STRICT, WITHOUT ROWID;

-- One row for each payment that bought credits.
CREATE TABLE grants (
    seq        INTEGER PRIMARY KEY,
    settlement TEXT NOT NULL UNIQUE,
    account    TEXT NOT NULL,
    credits    INTEGER NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

-- Credits that have left an account for a call to a node that has not ended.
CREATE TABLE holds (
    id          TEXT PRIMARY KEY,
    account     TEXT NOT NULL,
    credits     INTEGER NOT NULL,
    run         TEXT NOT NULL,
    deadline_ms INTEGER NOT NULL
) STRICT;

-- Calls to models. Amounts are millionths of a US dollar, and prices are for a million tokens.
CREATE TABLE calls (
    seq           INTEGER PRIMARY KEY,
    id            TEXT NOT NULL UNIQUE,
    account       TEXT NOT NULL,
    listing       TEXT NOT NULL,
    model         TEXT NOT NULL,
    state         TEXT NOT NULL,
    input_price   INTEGER NOT NULL,
    output_price  INTEGER NOT NULL,
    -- While it runs, these are what a crash would bill.
    input_tokens  INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    estimated     INTEGER NOT NULL,
    cost          INTEGER NOT NULL,
    -- What it counts for against the caps: the most that it can cost, and then what it did.
    exposure      INTEGER NOT NULL,
    -- The payment, or else the idempotency key, that came with its request. Each starts one call.
    admitted_by   TEXT UNIQUE,
    -- The payment that cleared it.
    settlement    TEXT UNIQUE,
    run           TEXT NOT NULL,
    deadline_ms   INTEGER NOT NULL,
    created_ms    INTEGER NOT NULL,
    -- Its account had never paid, and still has not.
    newcomer      INTEGER NOT NULL
) STRICT;

CREATE INDEX calls_by_account ON calls (account, seq);
CREATE INDEX unsettled ON calls (account, seq) WHERE state != 'settled';
CREATE INDEX running ON calls (deadline_ms) WHERE state = 'running';
CREATE INDEX exposed ON calls (created_ms, exposure, newcomer) WHERE state != 'settled';
