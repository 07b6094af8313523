-- When an entry was booked. Only those on `available` have it, and they are the rows of a statement.
ALTER TABLE entries ADD at_ms INTEGER;

-- The start of the newest month that is open. No entry is dated before it, whatever the clock says.
ALTER TABLE identity ADD closed_ms INTEGER NOT NULL DEFAULT 0;

-- An earlier entry takes the time of its cause, and none comes before the one above it.
WITH caused AS (SELECT seq, org, CASE
        WHEN cause = 'deposit' THEN (SELECT created_ms FROM deposits WHERE deposits.seq = source)
        WHEN cause = 'hold' THEN (SELECT created_ms FROM transfers WHERE transfers.seq = source)
        WHEN cause IN ('post', 'void') THEN (SELECT coalesce(closed_ms, transfers.created_ms)
            FROM transfers LEFT JOIN settlements USING (id) WHERE transfers.seq = source)
        WHEN cause IN ('refund', 'unrefund') THEN (SELECT created_ms FROM transfer_refunds WHERE transfer_refunds.seq = source)
        WHEN cause = 'request' THEN (SELECT created_ms FROM payouts WHERE payouts.seq = source)
        WHEN cause = 'reject' THEN (SELECT decided_ms FROM payouts WHERE payouts.seq = source)
        WHEN cause IN ('reserve', 'release') THEN (SELECT created_ms FROM tokens WHERE tokens.seq = source)
    END AS at_ms FROM entries WHERE account = 'available'),
dated AS (SELECT seq, coalesce(max(at_ms) OVER (PARTITION BY org ORDER BY seq), 0) AS at_ms FROM caused)
UPDATE entries SET at_ms = dated.at_ms FROM dated WHERE dated.seq = entries.seq;

-- An index of entries by org would dirty a page for each payment. This one is filled in bulk, as far
-- as the `seq` in `index_end`, and `movements` adds the entries after that.
CREATE TABLE index_entries (
    org    TEXT NOT NULL,
    at_ms  INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (org, at_ms, seq)
) STRICT, WITHOUT ROWID;
CREATE TABLE index_end (seq INTEGER NOT NULL) STRICT;
INSERT INTO index_end VALUES (0);

CREATE VIEW movements AS SELECT org, at_ms, seq, amount FROM index_entries
    UNION ALL SELECT org, at_ms, seq, amount FROM entries WHERE seq > (SELECT seq FROM index_end) AND at_ms IS NOT NULL;

-- Those who had a share of a payment that has been swept. The sweep adds later ones.
INSERT INTO parties SELECT DISTINCT value ->> 'org', 'partner', settlements.seq
    FROM settlements CROSS JOIN transfers CROSS JOIN json_each(transfers.shares)
    WHERE transfers.seq = transfer AND settlements.seq NOT IN (SELECT seq FROM unswept);
