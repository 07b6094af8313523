//! Credits and debts against each other, and against the rail's claims.

use rusqlite::{Connection, OptionalExtension, Result};

use crate::Report;

const UNEXPLAINED_CREDITS: &str = "
    SELECT account FROM (
        SELECT account, credits FROM grants
        UNION ALL SELECT account, -credits - spent FROM accounts
        UNION ALL SELECT account, -credits FROM holds)
    GROUP BY account HAVING sum(credits) != 0";

/// Split at a million, so that no product passes 64 bits.
const MISPRICED_CALLS: &str = "
    WITH priced AS (SELECT *, input_tokens - cached_tokens - cache_write_tokens AS plain_tokens FROM calls)
    SELECT id FROM priced WHERE cost != plain_tokens * (input_price / 1000000) + output_tokens * (output_price / 1000000)
        + cached_tokens * (cached_price / 1000000) + cache_write_tokens * (cache_write_price / 1000000)
        + (plain_tokens * (input_price % 1000000) + output_tokens * (output_price % 1000000)
            + cached_tokens * (cached_price % 1000000) + cache_write_tokens * (cache_write_price % 1000000) + 500000) / 1000000";

/// Each settlement that the metering app has recorded, and what it took it to buy.
const RECORDS: &str = "
    SELECT settlement, 'credits ' || account || ' ' || credits AS bought FROM grants
    UNION ALL SELECT settlement, 'debt ' || id || ' ' || coalesce((SELECT sum(cost) FROM calls WHERE paid_with = first.id), cost)
        FROM calls AS first WHERE settlement IS NOT NULL";

/// The same, as a claim has it.
const BOUGHT: &str = "iif(bill ->> 'buys' = 'debt', 'debt ' || (bill ->> 'call') || ' ' || amount,
    'credits ' || coalesce(nullif(bill ->> 'account', ''), signer) || ' ' || (bill ->> 'credits'))";

/// What the rail had marked as delivered must be on record by now.
pub fn check_claims(rail: &Connection, metering: &Connection, report: &mut Report) -> Result<()> {
    report.none_of(
        metering,
        "its credits differ from what it has bought and spent",
        UNEXPLAINED_CREDITS,
    )?;
    report.none_of(metering, "its cost is not that of its tokens", MISPRICED_CALLS)?;
    let sql =
        "SELECT calls.id FROM calls JOIN calls AS first ON first.id = coalesce(calls.paid_with, calls.id)
        WHERE (first.settlement IS NOT NULL) != (calls.state = 'settled' AND calls.cost > 0)";
    report.none_of(metering, "it is settled with no payment, or paid and not settled", sql)?;
    let sql = "SELECT (SELECT count(*) FROM grants), (SELECT count(*) FROM calls)";
    (report.grants, report.debts) = metering.query_row(sql, [], |row| row.try_into())?;
    let mut recorded =
        metering.prepare(&format!("SELECT 1 FROM ({RECORDS}) WHERE settlement = ?"))?;
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements WHERE bill ->> 'buys' IN ('credits', 'debt') AND delivery = 'delivered'";
    for id in rail.prepare(sql)?.query_map([], |row| row.get::<_, String>(0))? {
        let id = id?;
        if !recorded.exists([&id])? {
            report
                .mismatch(format!("{id}: it paid for credits or a debt, and neither is on record"));
        }
    }
    Ok(())
}

/// What the metering app had recorded, the rail must have settled by now, and never voids.
pub fn check_records(metering: &Connection, rail: &Connection, report: &mut Report) -> Result<()> {
    let sql = format!(
        "SELECT {BOUGHT} FROM settlements WHERE id = unhex(substr(?, 6)) AND payment IN ('settled', 'cleared')"
    );
    let mut claim = rail.prepare(&sql)?;
    for record in
        metering.prepare(RECORDS)?.query_map([], |row| <(String, String)>::try_from(row))?
    {
        let (id, bought) = record?;
        let paid = claim.query_row([&id], |row| row.get::<_, Option<String>>(0)).optional()?;
        if paid.flatten().as_ref() != Some(&bought) {
            report.mismatch(format!("{id}: no settled claim paid for `{bought}`"));
        }
    }
    Ok(())
}
