-- One row for each payment that has been put in a signed transaction.
CREATE TABLE payments (
    network TEXT NOT NULL,
    id BLOB NOT NULL,
    digest BLOB NOT NULL,
    state TEXT NOT NULL,
    tx_hash TEXT NOT NULL,
    reason TEXT,
    updated_ms INTEGER NOT NULL,
    PRIMARY KEY (network, id)
) STRICT, WITHOUT ROWID;

CREATE INDEX ended ON payments (updated_ms) WHERE state != 'sent';

-- Signed transactions, from before they are first sent until they are final. `body` is JSON.
CREATE TABLE flights (
    network TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    -- The run of the host that follows it, and when another replica may take over.
    owner TEXT NOT NULL,
    owned_until_ms INTEGER NOT NULL,
    PRIMARY KEY (network, name)
) STRICT;
