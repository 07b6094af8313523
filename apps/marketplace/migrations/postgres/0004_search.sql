-- A trigram index finds any part of a word. The extension may be in another schema already. Where it
-- cannot be had, a search reads every listing.
DO $$ BEGIN
    CREATE EXTENSION IF NOT EXISTS pg_trgm;
    EXECUTE format(
        'CREATE INDEX catalogue_words ON listings USING gin (words %s.gin_trgm_ops)',
        (SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_trgm'));
EXCEPTION WHEN feature_not_supported OR undefined_file OR insufficient_privilege THEN
    RAISE WARNING 'pg_trgm is not available, so searches have no text index';
END $$;
