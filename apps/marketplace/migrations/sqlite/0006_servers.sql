-- The names of publishers' MCP endpoints. As with slugs, one never passes to another org.
CREATE TABLE servers (
    seq INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    upstream TEXT NOT NULL,
    title TEXT NOT NULL,
    instructions TEXT,
    -- It was imported as private, so its own endpoint lists its private tools.
    private INTEGER NOT NULL
) STRICT;

CREATE INDEX servers_by_org ON servers (org, upstream);

-- For an imported tool: its upstream, and its name there.
ALTER TABLE listings ADD COLUMN server TEXT;
ALTER TABLE listings ADD COLUMN own_name TEXT;
CREATE INDEX listings_by_server ON listings (org, server, own_name) WHERE server IS NOT NULL;

-- What discovery's filters match. The app fills it in for older listings, as it needs their wallets.
ALTER TABLE listings ADD COLUMN facets TEXT;
CREATE INDEX without_facets ON listings (seq) WHERE facets IS NULL AND words IS NOT NULL;
