-- Every slug that a listing has had. Buyers remember URLs, so one never passes to another org.
CREATE TABLE slugs (
    slug TEXT PRIMARY KEY,
    org TEXT NOT NULL,
    -- The last to have had it.
    listing TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX slugs_by_org ON slugs (org);

ALTER TABLE listings ADD COLUMN slug TEXT;
CREATE INDEX listings_by_slug ON listings (slug) WHERE slug IS NOT NULL;
