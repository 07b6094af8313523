//! Reads for statements, and for the operator's overview.

use std::ops::Range;

use farebox_kit::{
    db::{Conn, Db, Row, SqlResult, StoreError},
    params,
};
use farebox_wire::{SettlementId, Usd};

use crate::{
    statement::{Entry, Place},
    store::Overview,
};

/// Each join finds a row only for its own causes.
const ENTRIES: &str = "SELECT page.seq, at_ms, cause, source, page.amount, coalesce(deposits.ref, payouts.id),
        transfers.id, transfers.payee, transfers.shares,
        cause = 'post' AND coalesce((SELECT bill LIKE '%\"buys\":\"top_up\"%' FROM settlements WHERE settlements.id = transfers.id), FALSE)
    FROM (SELECT * FROM entries WHERE org = $1 AND at_ms IS NOT NULL AND (at_ms, seq) > ($2, $3) AND at_ms < $4 AND amount != 0
        ORDER BY at_ms, seq LIMIT $5) AS page
    LEFT JOIN deposits ON cause = 'deposit' AND deposits.seq = source
    LEFT JOIN payouts ON cause IN ('request', 'reject') AND payouts.seq = source
    LEFT JOIN transfer_refunds ON cause IN ('refund', 'unrefund') AND transfer_refunds.seq = source
    LEFT JOIN transfers ON transfers.seq = CASE WHEN cause IN ('hold', 'post', 'void') THEN source ELSE transfer_refunds.transfer END
    ORDER BY at_ms, page.seq";

/// One statement, so that the balance and the entries are of one instant. It works back from now,
/// since recent periods are the ones that are asked for.
const BALANCE_AT: &str =
    "SELECT CAST((SELECT coalesce(sum(available), 0) FROM balance_slots WHERE org = $1)
    - (SELECT coalesce(sum(amount), 0) FROM entries WHERE org = $1 AND at_ms >= $2) AS BIGINT)";

/// What the operator has had of other orgs' sales, less what it has given back of that.
const FEES: &str = "SELECT CAST(coalesce(sum(entries.amount), 0) AS BIGINT) FROM entries
    LEFT JOIN transfer_refunds ON cause != 'post' AND transfer_refunds.seq = source
    CROSS JOIN transfers
    WHERE org = $1 AND at_ms >= $2 AND at_ms < $3
        AND (cause = 'post' OR cause = 'refund' AND entries.amount < 0 OR cause = 'unrefund' AND entries.amount > 0)
        AND transfers.seq = coalesce(transfer_refunds.transfer, source) AND payee != $1";

fn entry(row: Row<'_>) -> SqlResult<Entry> {
    let payment = row.get::<Option<_>>(6)?.map(|id| SettlementId(id).to_string());
    Ok(Entry {
        seq: row.get(0)?,
        at_ms: row.get(1)?,
        cause: row.get(2)?,
        source: row.get(3)?,
        micros: row.get(4)?,
        reference: row.get::<Option<_>>(5)?.or(payment),
        payee: row.get(7)?,
        shares: row.json::<Option<_>>(8)?.unwrap_or_default(),
        is_top_up: row.get(9)?,
    })
}

pub fn entries(
    db: Conn<'_>,
    org: &str,
    after: Place,
    end_ms: i64,
    limit: u32,
) -> SqlResult<Vec<Entry>> {
    db.all(ENTRIES, params![org, after.at_ms, after.seq, end_ms, limit], entry)
}

pub fn balance_at(db: Conn<'_>, org: &str, at_ms: i64) -> SqlResult<i64> {
    Ok(db.one(BALANCE_AT, params![org, at_ms], |row| row.get(0))?.unwrap_or_default())
}

pub async fn close_before(db: &Db, month_ms: i64) -> Result<(), StoreError> {
    if db
        .one("SELECT 1 FROM identity WHERE closed_ms < $1", params![month_ms], |_| Ok(()))
        .await?
        .is_none()
    {
        return Ok(());
    }
    let close = move |db: Conn<'_>| {
        // Once a month, this waits for the entries that other replicas have dated and not yet committed.
        if let Conn::Postgres(_) = db {
            db.script("LOCK TABLE entries IN SHARE MODE")?;
        }
        db.run("UPDATE identity SET closed_ms = $1 WHERE closed_ms < $1", params![month_ms])
            .map(drop)
    };
    db.write_retrying([], close).await
}

pub fn overview(db: Conn<'_>, operator: &str, period_ms: Range<i64>) -> SqlResult<Overview> {
    let total = |column| format!("CAST(coalesce(sum({column}), 0) AS BIGINT)");
    let (in_period, own) = (params![period_ms.start, period_ms.end], params![operator]);
    // A top-up is counted as it is spent. A tally is of one listing, so any of its payments tells.
    let sql = format!(
        "SELECT {}, {}, {} FROM tallies WHERE role = 'payee' AND day_ms >= $1 AND day_ms < $2 AND NOT EXISTS
            (SELECT 1 FROM settlements WHERE seq = first_seq AND bill LIKE '%\"buys\":\"top_up\"%')",
        total("payments"),
        total("gross"),
        total("refunded")
    );
    let sold = db.one(&sql, in_period, |row| Ok((row.get(0)?, row.usd(1)?, row.usd(2)?)))?;
    let (payments, volume, refunded) = sold.unwrap_or_default();
    let amount = |row: Row<'_>| row.usd(0);
    let owed = format!(
        "SELECT {} FROM balance_slots WHERE org != $1",
        total("available + pending + reserved")
    );
    let waiting =
        format!("SELECT {} FROM payouts WHERE state = 'requested' AND org != $1", total("amount"));
    let fees = db.one(FEES, params![operator, period_ms.start, period_ms.end], |row| row.get(0))?;
    Ok(Overview {
        payments,
        volume,
        refunded,
        fees_micros: fees.unwrap_or_default(),
        owed: db.one(&owed, &own, amount)?.unwrap_or(Usd::ZERO),
        payouts_waiting: db.one(&waiting, &own, amount)?.unwrap_or(Usd::ZERO),
    })
}
