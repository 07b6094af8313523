-- When the books were last restored from a backup, or 0. Payments sign over it, so that none that the
-- backup has forgotten can pay again.
ALTER TABLE identity ADD COLUMN restored_ms INTEGER NOT NULL DEFAULT 0;
