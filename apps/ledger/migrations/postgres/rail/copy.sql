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

SELECT setval(pg_get_serial_sequence('settlements', 'seq'), max(seq)) FROM settlements;
SELECT setval(pg_get_serial_sequence('quote_keys', 'seq'), max(seq)) FROM quote_keys;
SELECT setval(pg_get_serial_sequence('refunds', 'seq'), max(seq)) FROM refunds;
SELECT setval(pg_get_serial_sequence('budgets', 'seq'), max(seq)) FROM budgets;
