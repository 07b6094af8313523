//! Refunds and top-ups: each app against itself, and the rail against the ledger.

use rusqlite::{Connection, OptionalExtension, Result};

use crate::Report;

/// What the rail has recorded, the ledger must have.
pub fn check_claims(db: &Connection, report: &mut Report) -> Result<()> {
    let sql = "SELECT id FROM transfer_refunds WHERE state != 'refused' AND amount IS NOT (SELECT sum(value ->> 'micros') FROM json_each(parts))";
    report.none_of(db, "its parts do not add up to the refund", sql)?;
    let sql = "SELECT 'x402_' || lower(hex(paid.id)) FROM transfer_refunds AS refunds JOIN transfers AS paid ON paid.seq = transfer WHERE refunds.state = 'done'
        GROUP BY transfer HAVING sum(refunds.amount) > paid.amount OR paid.state != 'posted'";
    report.none_of(db, "the ledger has refunded more than was paid", sql)?;
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements AS paid WHERE (refunded > 0 OR id IN (SELECT settlement FROM refunds))
        AND (refunded > captured OR refunded != (SELECT total(amount) FROM refunds WHERE settlement = paid.id AND state = 'done'))";
    report.none_of(
        db,
        "its refunds differ from what it says was refunded, or pass what was paid",
        sql,
    )?;

    let mut booked =
        db.prepare("SELECT amount FROM transfer_refunds WHERE id = ? AND state = 'done'")?;
    let sql = "SELECT refunds.id, iif(state = 'done', refunds.amount, NULL) FROM refunds JOIN settlements AS paid ON paid.id = settlement WHERE state != 'pending' AND backend IN ('ledger', 'stripe')";
    for refund in db.prepare(sql)?.query_map([], |row| <(String, Option<i64>)>::try_from(row))? {
        let (id, amount) = refund?;
        if booked.query_row([&id], |row| row.get(0)).optional()? != amount {
            report.mismatch(format!("{id}: the rail and the ledger disagree on this refund"));
        }
    }

    let mut deposit = db.prepare("SELECT 1 FROM deposits WHERE ref = 'top-up:' || ?")?;
    let sql = "SELECT 'x402_' || lower(hex(id)) FROM settlements WHERE bill ->> 'buys' = 'top_up' AND delivery = 'delivered' AND backend != 'stripe'";
    for id in db.prepare(sql)?.query_map([], |row| row.get::<_, String>(0))? {
        let id = id?;
        if !deposit.exists([&id])? {
            report.mismatch(format!("{id}: it paid for a top-up that the ledger lacks"));
        }
    }
    Ok(())
}

/// What the ledger has done, the rail must have asked for.
pub fn check_ledger(db: &Connection, report: &mut Report) -> Result<()> {
    let asked = "SELECT 1 FROM refunds WHERE id = ? AND amount = ? AND ? = 'x402_' || lower(hex(settlement))";
    let done = "SELECT refunds.id, refunds.amount, 'x402_' || lower(hex(paid.id))
        FROM transfer_refunds AS refunds JOIN transfers AS paid ON paid.seq = transfer WHERE refunds.state = 'done'";
    let paid = "SELECT 1 FROM settlements WHERE id = unhex(substr(?, 13)) AND amount = ? AND bill ->> 'org' = ?
        AND bill ->> 'buys' = 'top_up' AND settled_ms IS NOT NULL AND backend NOT IN ('ledger', 'stripe')";
    let credited = "SELECT ref, amount, org FROM deposits WHERE ref GLOB 'top-up:x402_*'";
    for (rows, cause) in [(done, asked), (credited, paid)] {
        let mut cause = db.prepare(cause)?;
        for row in db.prepare(rows)?.query_map([], |row| <(String, i64, String)>::try_from(row))? {
            let (id, amount, party) = row?;
            if !cause.exists((&id, amount, party))? {
                report.mismatch(format!(
                    "{id}: it is on the ledger, and the rail has no cause for it"
                ));
            }
        }
    }
    Ok(())
}
