CREATE TABLE wallets (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    org TEXT NOT NULL,
    address TEXT NOT NULL,
    linked INTEGER NOT NULL,
    created_ms INTEGER NOT NULL,
    UNIQUE (org, address)
) STRICT;

CREATE INDEX by_address ON wallets (address);

-- Any org may receive at an address, but the address pays for only one.
CREATE UNIQUE INDEX one_link ON wallets (address) WHERE linked;
