ALTER TABLE settlements ADD request BYTEA;
ALTER TABLE settlements ADD handler_id BYTEA;
ALTER TABLE settlements ADD target BYTEA;
ALTER TABLE settlements ADD get_target BYTEA;
ALTER TABLE settlements ADD hops BIGINT NOT NULL DEFAULT 0;
ALTER TABLE settlements ADD follows BIGINT NOT NULL DEFAULT 0;
ALTER TABLE settlements ADD earned BOOLEAN NOT NULL DEFAULT FALSE;
