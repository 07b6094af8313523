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
    terms TEXT NOT NULL,
    -- The header for the upstream, as JSON.
    secret TEXT,

    -- Derived from the terms, for look-ups.
    kind TEXT NOT NULL,
    tool TEXT,
    -- The lower-case name and description. NULL keeps the listing out of the public catalogue.
    words TEXT
) STRICT;

CREATE INDEX listings_by_org ON listings (org, seq) WHERE NOT deleted;
CREATE INDEX listings_by_tool ON listings (tool) WHERE tool IS NOT NULL;
CREATE INDEX old_secrets ON listings (updated_ms) WHERE deleted AND secret IS NOT NULL;
CREATE INDEX catalogue ON listings (seq, kind, words) WHERE words IS NOT NULL;
