-- Copies the store that the rail once had to itself. The other files here bring that up to date first.

CREATE INDEX transfers_by_id ON transfers (id);
INSERT INTO settlements
    SELECT old.*, CASE WHEN settled_ms IS NOT NULL THEN old.amount END, transfers.seq, 3
    FROM farebox_x402.settlements AS old LEFT JOIN transfers ON transfers.id = old.id ORDER BY old.seq;
INSERT INTO answers SELECT * FROM farebox_x402.answers;
INSERT INTO quote_keys SELECT * FROM farebox_x402.quote_keys;
INSERT INTO intents SELECT * FROM farebox_x402.intents;
INSERT INTO refunds SELECT * FROM farebox_x402.refunds;
INSERT INTO budgets SELECT * FROM farebox_x402.budgets;
INSERT INTO tallies SELECT * FROM farebox_x402.tallies;

INSERT INTO unswept SELECT seq FROM settlements WHERE settled_ms IS NOT NULL
    AND (seq > (SELECT coalesce(max(last), 0) FROM farebox_x402.tallied)
        OR seq IN (SELECT seq FROM farebox_x402.untallied));

INSERT INTO parties SELECT party, role, seq FROM (
    SELECT payer AS party, 'payer' AS role, seq, settled_ms FROM settlements WHERE payer IS NOT NULL
    UNION ALL SELECT payee_org, 'payee', seq, settled_ms FROM settlements
    UNION ALL SELECT signer, 'wallet', seq, settled_ms FROM settlements WHERE api_key_id IS NULL
) AS sides WHERE settled_ms IS NOT NULL AND NOT EXISTS (SELECT 1 FROM unswept WHERE unswept.seq = sides.seq)
    ORDER BY party, role, seq;

DROP INDEX transfers_by_id;
