-- Which request a payment serves, once a redirect or a redemption has led it away from its own.
-- `request` and the targets are fingerprints. `handler_id` is the id that the handler is shown.
ALTER TABLE settlements ADD request BLOB;
ALTER TABLE settlements ADD handler_id BLOB;
ALTER TABLE settlements ADD target BLOB;
ALTER TABLE settlements ADD get_target BLOB;
ALTER TABLE settlements ADD hops INTEGER NOT NULL DEFAULT 0;
ALTER TABLE settlements ADD follows INTEGER NOT NULL DEFAULT 0;
ALTER TABLE settlements ADD earned INTEGER NOT NULL DEFAULT FALSE;
