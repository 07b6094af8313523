-- The fee and the splits, as a JSON list of `org`, `micros` and `fee`. The payee has the rest.
ALTER TABLE transfers ADD shares TEXT;

-- `transfer` is a `seq`, and `parts` says what each org gave, in the form of `shares`. The entries
-- whose cause is 'refund' or 'unrefund' have the refund's `seq` as their source.
CREATE TABLE refunds (
    seq        INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    transfer   INTEGER NOT NULL,
    state      TEXT NOT NULL,
    amount     INTEGER NOT NULL,
    parts      TEXT,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX refunds_by_transfer ON refunds (transfer);

-- The entries whose cause is 'request', 'payout' or 'reject' have its `seq` as their source.
CREATE TABLE payouts (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    org         TEXT NOT NULL,
    ref         TEXT NOT NULL,
    amount      INTEGER NOT NULL,
    destination TEXT NOT NULL,
    state       TEXT NOT NULL,
    note        TEXT,
    created_ms  INTEGER NOT NULL,
    decided_ms  INTEGER,
    UNIQUE (org, ref)
) STRICT;

CREATE INDEX payouts_by_org ON payouts (org, seq);
CREATE INDEX requested_payouts ON payouts (seq, org) WHERE state = 'requested';
