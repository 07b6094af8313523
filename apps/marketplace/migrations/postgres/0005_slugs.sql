CREATE TABLE slugs (
    slug TEXT COLLATE "C" PRIMARY KEY,
    org TEXT COLLATE "C" NOT NULL,
    -- The last to have had it.
    listing TEXT COLLATE "C" NOT NULL
);

CREATE INDEX slugs_by_org ON slugs (org);

ALTER TABLE listings ADD COLUMN slug TEXT COLLATE "C";
CREATE INDEX listings_by_slug ON listings (slug) WHERE slug IS NOT NULL;
