-- The idempotency key of a request that was admitted by a payment. Its repeat may bring none.
ALTER TABLE calls ADD COLUMN paying_key TEXT COLLATE "C";
CREATE UNIQUE INDEX calls_by_paying_key ON calls (paying_key) WHERE paying_key IS NOT NULL;
