-- The id is the hash of the payer's address and nonce. This is what makes a payment count once.
CREATE UNIQUE INDEX settlements_by_id ON settlements (id);
-- An idempotency key belongs to the claim with its highest turn. Two claims cannot take one turn.
CREATE UNIQUE INDEX key_turns ON settlements (signer, idempotency_key, key_turn) WHERE key_turn IS NOT NULL;
CREATE UNIQUE INDEX spent_quotes ON settlements (quote) WHERE quote IS NOT NULL;
CREATE UNIQUE INDEX live_bills ON settlements (bill) WHERE bill IS NOT NULL AND payment != 'refused' AND payment != 'covered';

CREATE INDEX open_claims ON settlements (seq) WHERE open;
CREATE INDEX uncharged ON settlements (expires_ms) WHERE payment = 'refused' OR payment = 'covered';
CREATE INDEX unpaid ON settlements (signer) WHERE on_credit AND settled_ms IS NULL;
CREATE INDEX doubts ON settlements (seq)
    WHERE payment = 'owed' OR (payment = 'dispatched' AND delivery != 'leased')
        OR (delivery = 'delivered' AND settled_ms IS NULL);
CREATE INDEX returned ON settlements (seq) WHERE payment = 'voided' OR payment = 'owed' OR refunded > 0;
CREATE INDEX settlements_by_transaction ON settlements (lower(tx_hash)) WHERE tx_hash IS NOT NULL;

CREATE INDEX answers_by_expiry ON answers (expires_ms);
CREATE INDEX intents_by_expiry ON intents (expires_ms);
CREATE INDEX refunds_by_settlement ON refunds (settlement, seq);
CREATE INDEX pending_refunds ON refunds (lease_until_ms) WHERE state = 'pending';
