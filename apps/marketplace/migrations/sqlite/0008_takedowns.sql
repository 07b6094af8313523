-- Why the operator has taken the listing down, if they have.
ALTER TABLE listings ADD takedown TEXT;

-- A search ignores accents. The app writes `words` again wherever it finds no facets.
UPDATE listings SET facets = NULL WHERE length(words) != length(CAST(words AS BLOB));
