//! The ledger against itself.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result};

use crate::Report;

/// Every entry that the other tables call for, with `n` of 1, and every entry that
/// exists, with `n` of -1. They cancel exactly when each id moved its money once.
const UNEXPLAINED_ENTRIES: &str = "
    WITH held AS NOT MATERIALIZED (SELECT *, iif(funding = 'outside', funding, 'available') AS origin
        FROM transfers),
    parts AS NOT MATERIALIZED (
        SELECT seq, state, payer, origin, payee AS org,
            amount - iif(shares IS NULL, 0, (SELECT sum(value ->> 'micros') FROM json_each(shares))) AS amount FROM held
        UNION ALL SELECT seq, state, payer, origin, value ->> 'org', value ->> 'micros'
            FROM held, json_each(shares) WHERE shares IS NOT NULL),
    given AS NOT MATERIALIZED (
        SELECT refunds.seq, refunds.state, payer, origin, value ->> 'org' AS org, value ->> 'micros' AS amount
        FROM transfer_refunds AS refunds CROSS JOIN held ON held.seq = transfer, json_each(refunds.parts)),
    tally (cause, source, org, account, amount, n) AS (
        SELECT 'deposit', seq, '', 'outside', -amount, 1 FROM deposits
        UNION ALL SELECT 'deposit', seq, org, 'available', amount, 1 FROM deposits
        UNION ALL SELECT 'hold', seq, payer, origin, -amount, 1 FROM parts
        UNION ALL SELECT 'hold', seq, org, 'pending', amount, 1 FROM parts
        UNION ALL SELECT 'post', seq, org, 'pending', -amount, 1 FROM parts WHERE state = 'posted'
        UNION ALL SELECT 'post', seq, org, 'available', amount, 1 FROM parts WHERE state = 'posted'
        UNION ALL SELECT 'void', seq, org, 'pending', -amount, 1 FROM parts WHERE state = 'voided'
        UNION ALL SELECT 'void', seq, payer, origin, amount, 1 FROM parts WHERE state = 'voided'
        UNION ALL SELECT 'refund', seq, org, 'available', -amount, 1 FROM given
        UNION ALL SELECT 'refund', seq, payer, origin, amount, 1 FROM given
        UNION ALL SELECT 'unrefund', seq, payer, origin, -amount, 1 FROM given WHERE state = 'undone'
        UNION ALL SELECT 'unrefund', seq, org, 'available', amount, 1 FROM given WHERE state = 'undone'
        UNION ALL SELECT 'request', seq, org, 'available', -amount, 1 FROM payouts
        UNION ALL SELECT 'request', seq, org, 'reserved', amount, 1 FROM payouts
        UNION ALL SELECT 'payout', seq, org, 'reserved', -amount, 1 FROM payouts WHERE state = 'paid'
        UNION ALL SELECT 'payout', seq, '', 'outside', amount, 1 FROM payouts WHERE state = 'paid'
        UNION ALL SELECT 'reject', seq, org, 'reserved', -amount, 1 FROM payouts WHERE state = 'rejected'
        UNION ALL SELECT 'reject', seq, org, 'available', amount, 1 FROM payouts WHERE state = 'rejected'
        UNION ALL SELECT 'reserve', seq, org, 'available', -value, 1 FROM tokens
        UNION ALL SELECT 'reserve', seq, org, 'reserved', value, 1 FROM tokens
        UNION ALL SELECT 'release', seq, org, 'reserved', -value, 1 FROM tokens WHERE spent
        UNION ALL SELECT 'release', seq, org, 'available', value, 1 FROM tokens WHERE spent
        UNION ALL SELECT cause, source, org, account, amount, -1 FROM entries WHERE cause NOT IN ('authorize', 'unauthorize'))
    SELECT format('%s %d, %d on %s of %s', cause, source, amount, account, org) FROM tally
    GROUP BY cause, source, org, account, amount HAVING sum(n) != 0";

/// A maximum is set aside just once, and is given back unless its claim is still undecided.
const UNEXPLAINED_MAXIMUMS: &str = "
    SELECT format('claim %d, on %s of %s', source, account, org) FROM (
        SELECT source, org, account, amount, cause FROM entries WHERE cause IN ('authorize', 'unauthorize')
        UNION ALL SELECT seq, payer, column1, amount * column2, NULL
            FROM settlements, (VALUES ('available', 1), ('reserved', -1))
            WHERE upto IS NOT NULL AND backend = 'ledger' AND payment IN ('unsent', 'dispatched'))
    GROUP BY source, org, account HAVING sum(amount) != 0 OR total(cause = 'authorize') != 1";

const UNAUDITED_SETTLEMENTS: &str = "
    SELECT ref FROM (
        SELECT 'x402_' || lower(hex(id)) AS ref, 1 AS n FROM transfers
        UNION ALL SELECT ref, -1 FROM audit WHERE type = 'x402.settlement')
    GROUP BY ref HAVING sum(n) != 0";

pub fn check(ledger: &Connection, report: &mut Report) -> Result<()> {
    report.none_of(
        ledger,
        "this entry is missing, repeated or has no cause",
        UNEXPLAINED_ENTRIES,
    )?;
    report.none_of(ledger, "what is set aside for it is not its maximum", UNEXPLAINED_MAXIMUMS)?;
    report.none_of(ledger, "it does not have exactly one audit record", UNAUDITED_SETTLEMENTS)?;
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM transfers AS paid WHERE funding = 'token'
        AND NOT EXISTS (SELECT 1 FROM tokens WHERE id = paid.id AND spent AND org = payer AND value >= amount)";
    report.none_of(ledger, "no spent token of its payer covers it", sql)?;
    replay_entries(ledger, report)
}

/// Adds the entries up in order, and compares the result with the stored balances.
fn replay_entries(ledger: &Connection, report: &mut Report) -> Result<()> {
    let mut sums = BTreeMap::<(String, String), i128>::new();
    let mut statement =
        ledger.prepare("SELECT seq, org, account, amount FROM entries ORDER BY seq")?;
    for entry in statement.query_map([], |row| <(i64, String, String, i64)>::try_from(row))? {
        let (seq, org, account, amount) = entry?;
        let may_go_negative = account == "outside";
        let sum = sums.entry((org, account)).or_default();
        *sum += i128::from(amount);
        if *sum < 0 && amount < 0 && !may_go_negative {
            report.mismatch(format!("entry {seq}: it overdraws a balance"));
        }
        report.entries += 1;
    }
    let total: i128 = sums.values().sum();
    if total != 0 {
        report.mismatch(format!("the entries sum to {total}, not to zero"));
    }

    let sql = "SELECT org, 'available', available FROM balance_slots UNION ALL SELECT org, 'pending', pending FROM balance_slots
        UNION ALL SELECT org, 'reserved', reserved FROM balance_slots";
    for balance in
        ledger.prepare(sql)?.query_map([], |row| <(String, String, i64)>::try_from(row))?
    {
        let (org, account, amount) = balance?;
        *sums.entry((org, account)).or_default() -= i128::from(amount);
    }
    for ((org, account), gap) in
        sums.iter().filter(|((_, account), gap)| account != "outside" && **gap != 0)
    {
        report.mismatch(format!("{org}: its {account} balance differs from its entries by {gap}"));
    }
    Ok(())
}
