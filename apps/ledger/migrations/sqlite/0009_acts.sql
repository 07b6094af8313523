-- What the operator said of an act, such as the reason for it.
ALTER TABLE audit ADD detail TEXT;

CREATE INDEX acts ON audit (seq) WHERE type != 'x402.settlement';

-- What is on record about a payment besides its state: why a delivery failed, or what the operator
-- decided. `actor` is empty for a failure.
CREATE TABLE remarks (
    seq        INTEGER PRIMARY KEY,
    settlement BLOB NOT NULL,
    kind       TEXT NOT NULL,
    actor      TEXT NOT NULL,
    detail     TEXT NOT NULL,
    created_ms INTEGER NOT NULL
) STRICT;

CREATE INDEX remarks_by_settlement ON remarks (settlement);
CREATE INDEX failures ON remarks (created_ms) WHERE kind = 'failed';
