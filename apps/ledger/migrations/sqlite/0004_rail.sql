-- The rail's tables join the ledger's, so that one transaction can change both. Their rows are
-- copied after this, by rail/copy.sql, and the next migration indexes them.

DELETE FROM transfers WHERE state = 'refused';
DROP INDEX refusals;
ALTER TABLE refunds RENAME TO transfer_refunds;

-- An org's balance is the sum of its slots. Each replica adds to a slot of its own, so that replicas
-- do not queue for a popular payee's row. A replica that expects `balances` can move no money.
CREATE TABLE balance_slots (
    org TEXT NOT NULL,
    slot INTEGER NOT NULL,
    available INTEGER NOT NULL CHECK (available >= 0),
    pending INTEGER NOT NULL CHECK (pending >= 0),
    reserved INTEGER NOT NULL CHECK (reserved >= 0),
    PRIMARY KEY (org, slot)
) STRICT, WITHOUT ROWID;

INSERT INTO balance_slots SELECT org, 0, available, pending, reserved FROM balances;
DROP TABLE balances;

-- One row for each claimed payment. `Frozen` and `Progress`, in the rail, describe the columns.
CREATE TABLE settlements (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL,
    credential BLOB NOT NULL,
    fingerprint BLOB NOT NULL,
    signer TEXT NOT NULL,
    nonce TEXT NOT NULL,
    payer TEXT,
    api_key_id TEXT,
    payee TEXT NOT NULL,
    payee_org TEXT NOT NULL,
    amount INTEGER NOT NULL,
    network TEXT NOT NULL,
    backend TEXT NOT NULL,
    listing TEXT NOT NULL,
    resource TEXT NOT NULL,
    idempotency_key BLOB,
    key_turn INTEGER,
    covered_by BLOB,
    created_ms INTEGER NOT NULL,
    version INTEGER NOT NULL,
    payment TEXT NOT NULL,
    delivery TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    holder TEXT NOT NULL,
    lease_until_ms INTEGER NOT NULL,
    refund_at_ms INTEGER NOT NULL,
    settled_ms INTEGER,
    tx_hash TEXT,
    reason TEXT,
    call INTEGER NOT NULL,
    served_key BLOB,
    on_credit INTEGER NOT NULL,
    response TEXT,
    open INTEGER NOT NULL,
    evidence TEXT,
    expires_ms INTEGER NOT NULL,
    quote BLOB,
    bill TEXT,
    shares TEXT,
    refunded INTEGER NOT NULL,
    delivery_ms INTEGER,
    closed_ms INTEGER,
    request BLOB,
    handler_id BLOB,
    target BLOB,
    get_target BLOB,
    hops INTEGER NOT NULL,
    follows INTEGER NOT NULL,
    earned INTEGER NOT NULL,
    captured INTEGER,
    -- The `seq` of its transfer, once its money has passed through the ledger.
    transfer INTEGER,
    -- A bit for each of its budget's subjects, set if it was counted against that budget.
    counted_by INTEGER NOT NULL
) STRICT;

-- `answer` is the plane's Answer message, encoded.
CREATE TABLE answers (
    id BLOB PRIMARY KEY,
    expires_ms INTEGER NOT NULL,
    answer BLOB NOT NULL
) STRICT;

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
-- empty one. `first_seq` and `last_seq` bound the rows.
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

-- Finds a party's settlements. `role` is 'payer', 'payee' or 'wallet'.
CREATE TABLE parties (
    party TEXT NOT NULL,
    role TEXT NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (party, role, seq)
) STRICT, WITHOUT ROWID;

-- The settlements whose money has moved, and that are not yet in `parties` and `tallies`.
CREATE TABLE unswept (
    seq INTEGER NOT NULL PRIMARY KEY
) STRICT;

-- How many sweeps there have been.
CREATE TABLE sweeps (
    one INTEGER PRIMARY KEY CHECK (one = 1),
    count INTEGER NOT NULL
) STRICT;
