ALTER TABLE entries ADD at_ms BIGINT;
ALTER TABLE identity ADD closed_ms BIGINT NOT NULL DEFAULT 0;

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

CREATE INDEX statements ON entries (org, at_ms, seq, amount) WHERE at_ms IS NOT NULL;
CREATE VIEW movements AS SELECT org, at_ms, seq, amount FROM entries WHERE at_ms IS NOT NULL;

INSERT INTO parties SELECT DISTINCT value ->> 'org', 'partner', settlements.seq
    FROM settlements JOIN transfers ON transfers.seq = transfer, json_array_elements(transfers.shares::json)
    WHERE NOT EXISTS (SELECT 1 FROM unswept WHERE unswept.seq = settlements.seq);
