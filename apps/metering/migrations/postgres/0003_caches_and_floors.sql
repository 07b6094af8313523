ALTER TABLE calls
    ADD COLUMN cached_tokens BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN cached_price BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN cache_write_tokens BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN cache_write_price BIGINT NOT NULL DEFAULT 0,
    ADD COLUMN paid_with TEXT;

CREATE INDEX paid_together ON calls (paid_with) WHERE paid_with IS NOT NULL;
