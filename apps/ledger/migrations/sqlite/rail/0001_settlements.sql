CREATE TABLE settlements (
    seq INTEGER PRIMARY KEY,
    id BLOB NOT NULL,

    -- Frozen by the claim.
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

    -- Changed only by compare-and-set on `version`.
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

    -- What a chain's backend needs to finish the payment. It is erased when the claim closes.
    evidence TEXT,
    -- Frozen: from then on the credential pays for nothing, even if this row is gone.
    expires_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX open_claims ON settlements (seq) WHERE open;
CREATE INDEX uncharged ON settlements (expires_ms) WHERE payment = 'refused' OR payment = 'covered';
CREATE INDEX unpaid ON settlements (signer) WHERE on_credit AND settled_ms IS NULL;
CREATE INDEX doubts ON settlements (seq)
    WHERE payment = 'owed' OR (payment = 'dispatched' AND delivery != 'leased')
        OR (delivery = 'delivered' AND settled_ms IS NULL);

-- An idempotency key belongs to the claim with its highest turn. Two claims cannot take one turn.
CREATE UNIQUE INDEX key_turns ON settlements (signer, idempotency_key, key_turn) WHERE key_turn IS NOT NULL;

-- `answer` is the plane's Answer message, encoded.
CREATE TABLE answers (
    id BLOB PRIMARY KEY,
    expires_ms INTEGER NOT NULL,
    answer BLOB NOT NULL
) STRICT;

CREATE INDEX answers_by_expiry ON answers (expires_ms);
