ALTER TABLE settlements ADD COLUMN upto TEXT, ADD COLUMN due BIGINT,
    ADD COLUMN pass_ms BIGINT, ADD COLUMN pass_turn BIGINT;

CREATE UNIQUE INDEX pass_turns ON settlements (signer, listing, pass_turn) WHERE pass_turn IS NOT NULL;
