-- Frozen: the fee and the splits, as a JSON list of `org`, `micros` and `fee`.
ALTER TABLE settlements ADD shares TEXT;
-- The sum of its refunds that are done.
ALTER TABLE settlements ADD refunded INTEGER NOT NULL DEFAULT 0;
-- When the delivery last changed, and when the claim closed. Rows from before this format have neither.
ALTER TABLE settlements ADD delivery_ms INTEGER;
ALTER TABLE settlements ADD closed_ms INTEGER;

CREATE INDEX returned ON settlements (seq) WHERE payment = 'voided' OR payment = 'owed' OR refunded > 0;
CREATE INDEX settlements_by_transaction ON settlements (lower(tx_hash)) WHERE tx_hash IS NOT NULL;

CREATE TABLE refunds (
    seq            INTEGER PRIMARY KEY,
    id             TEXT NOT NULL UNIQUE,
    settlement     BLOB NOT NULL,
    ref            TEXT NOT NULL,
    amount         INTEGER NOT NULL,
    state          TEXT NOT NULL,
    tx_hash        TEXT,
    -- The claim's signer. A transaction refunds each address once.
    recipient      TEXT NOT NULL,
    created_ms     INTEGER NOT NULL,
    lease_until_ms INTEGER NOT NULL,
    UNIQUE (tx_hash, recipient)
) STRICT;

CREATE INDEX refunds_by_settlement ON refunds (settlement, seq);
CREATE INDEX pending_refunds ON refunds (lease_until_ms) WHERE state = 'pending';

-- `subject` is the id of an API key, or an address. Claims after `since_seq` count against it.
CREATE TABLE budgets (
    seq         INTEGER PRIMARY KEY,
    org         TEXT NOT NULL,
    subject     TEXT NOT NULL,
    per_payment INTEGER,
    per_day     INTEGER,
    per_month   INTEGER,
    since_seq   INTEGER NOT NULL,
    -- The start of the last day with a payment. The sums are for that day and its month.
    day_ms      INTEGER NOT NULL,
    day_spent   INTEGER NOT NULL,
    month_spent INTEGER NOT NULL,
    UNIQUE (org, subject)
) STRICT;

-- Sums of `settlements` by the day of the claim: for a payee by listing, and for a payer with an
-- empty one. `first_seq` and `last_seq` bound the rows, whether or not they have been added yet.
CREATE TABLE tallies (
    org       TEXT NOT NULL,
    role      TEXT NOT NULL,
    day_ms    INTEGER NOT NULL,
    listing   TEXT NOT NULL,
    payments  INTEGER NOT NULL,
    gross     INTEGER NOT NULL,
    refunded  INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL,
    PRIMARY KEY (org, role, day_ms, listing)
) STRICT, WITHOUT ROWID;

-- The last row that the tallies have seen, and those before it that were still open.
CREATE TABLE tallied (
    one     INTEGER PRIMARY KEY CHECK (one = 1),
    last    INTEGER NOT NULL,
    version INTEGER NOT NULL
) STRICT;

CREATE TABLE untallied (
    seq INTEGER PRIMARY KEY
) STRICT;
