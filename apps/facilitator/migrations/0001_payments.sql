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

-- Signed transactions, from before they are first sent until they are final. `body` is JSON.
CREATE TABLE flights (
    network TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (network, name)
) STRICT;
