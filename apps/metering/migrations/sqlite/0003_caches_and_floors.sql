-- The part of `input_tokens` that the upstream read from its cache, and the part that it wrote there.
ALTER TABLE calls ADD COLUMN cached_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN cached_price INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE calls ADD COLUMN cache_write_price INTEGER NOT NULL DEFAULT 0;

-- For debts that are too small to pay alone: the oldest of those that one payment clears together.
-- Only that one has a `settlement`.
ALTER TABLE calls ADD COLUMN paid_with TEXT;
CREATE INDEX paid_together ON calls (paid_with) WHERE paid_with IS NOT NULL;
