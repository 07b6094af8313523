//! The SQL behind statements: their rows, their index and the closing of a month.

use farebox_kit::{
    db::{Conn, Db, Row, SqlResult, StoreError},
    params,
};
use farebox_wire::SettlementId;

use crate::statement::{Entry, Place};

/// Whether a row of `settlements` is the payment for a top-up.
pub const IS_TOP_UP: &str = r#"bill LIKE '%"buys":"top_up"%'"#;

/// One statement, so that the balance and the entries are of one instant. It works back from now,
/// since recent periods are the ones that are asked for.
const BALANCE_AT: &str =
    "SELECT CAST((SELECT coalesce(sum(available), 0) FROM balance_slots WHERE org = $1)
    - (SELECT coalesce(sum(amount), 0) FROM movements WHERE org = $1 AND at_ms >= $2) AS BIGINT)";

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
    // Each join finds a row only for its own causes.
    let sql = format!("SELECT page.seq, page.at_ms, cause, source, page.amount, coalesce(deposits.ref, payouts.id),
        transfers.id, transfers.payee, transfers.shares,
        cause = 'post' AND coalesce((SELECT {IS_TOP_UP} FROM settlements WHERE settlements.id = transfers.id), FALSE)
    FROM (SELECT at_ms, seq, amount FROM movements WHERE org = $1 AND (at_ms, seq) > ($2, $3) AND at_ms < $4 AND amount != 0
        ORDER BY at_ms, seq LIMIT $5) AS page
    LEFT JOIN entries ON entries.seq = page.seq
    LEFT JOIN deposits ON cause = 'deposit' AND deposits.seq = source
    LEFT JOIN payouts ON cause IN ('request', 'reject') AND payouts.seq = source
    LEFT JOIN transfer_refunds ON cause IN ('refund', 'unrefund') AND transfer_refunds.seq = source
    LEFT JOIN transfers ON transfers.seq = CASE WHEN cause IN ('hold', 'post', 'void') THEN source ELSE transfer_refunds.transfer END
    ORDER BY page.at_ms, page.seq");
    db.all(&sql, params![org, after.at_ms, after.seq, end_ms, limit], entry)
}

pub fn balance_at(db: Conn<'_>, org: &str, at_ms: i64) -> SqlResult<i64> {
    Ok(db.one(BALANCE_AT, params![org, at_ms], |row| row.get(0))?.unwrap_or_default())
}

/// On SQLite, adds the newest entries to the index behind `movements`. Reads are right without it, but slower.
pub async fn index_entries(db: &Db) -> Result<(), StoreError> {
    const STEP: i64 = 32_768;
    const RANGE: &str = "SELECT seq, (SELECT max(seq) FROM entries) FROM index_end WHERE seq < (SELECT max(seq) FROM entries)";
    const ADD: &str = "INSERT INTO index_entries SELECT org, at_ms, seq, amount FROM entries
        WHERE seq > $1 AND seq <= $2 AND at_ms IS NOT NULL ORDER BY org, at_ms, seq";
    fn step(db: Conn<'_>) -> SqlResult<bool> {
        let range = db.one(RANGE, [], |row| Ok((row.get::<i64>(0)?, row.get::<i64>(1)?)))?;
        let Some((done, last)) = range else { return Ok(false) };
        let end = last.min(done + STEP);
        db.run(ADD, params![done, end])?;
        db.run("UPDATE index_end SET seq = $1", params![end]).map(|_| end < last)
    }
    if !db.is_shared() && db.one(RANGE, [], |_| Ok(())).await?.is_some() {
        while db.write([], step).await? {}
    }
    Ok(())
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
