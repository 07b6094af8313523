CREATE TABLE listings (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    version INTEGER NOT NULL,
    -- A deleted listing keeps its row, so that a buyer who has paid can still be served.
    deleted INTEGER NOT NULL,
    created_ms INTEGER NOT NULL,
    updated_ms INTEGER NOT NULL,
    -- What the publisher chose, as JSON.
    terms TEXT NOT NULL
) STRICT;

CREATE INDEX listings_by_org ON listings (org) WHERE NOT deleted;
