-- The host names that the operator has given to listings.
CREATE TABLE sites (
    seq INTEGER PRIMARY KEY,
    host TEXT NOT NULL UNIQUE,
    listing TEXT NOT NULL
) STRICT;
