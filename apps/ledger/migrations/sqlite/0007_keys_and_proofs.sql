-- Whether the budget's API key pays with no signature.
ALTER TABLE budgets ADD COLUMN auto_pay INTEGER NOT NULL DEFAULT 0;

-- Set if the payment's listing asked for signed receipts.
ALTER TABLE settlements ADD COLUMN signs_receipt INTEGER;

-- The one key that signs offers and receipts. It never changes, since they are shown years later.
CREATE TABLE receipt_key (
    seq INTEGER PRIMARY KEY,
    seed BLOB NOT NULL
) STRICT;
