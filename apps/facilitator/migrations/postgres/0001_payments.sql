CREATE TABLE payments (
    network TEXT COLLATE "C" NOT NULL,
    id BYTEA NOT NULL,
    digest BYTEA NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    tx_hash TEXT COLLATE "C" NOT NULL,
    reason TEXT COLLATE "C",
    updated_ms BIGINT NOT NULL,
    PRIMARY KEY (network, id)
);

CREATE INDEX ended ON payments (updated_ms) WHERE state != 'sent';

CREATE TABLE flights (
    network TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    body TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    owned_until_ms BIGINT NOT NULL,
    PRIMARY KEY (network, name)
);
