//! The sums of the operator's overview.

use std::ops::Range;

use farebox_kit::{
    db::{Conn, Row, SqlResult},
    params,
};
use farebox_wire::Usd;

use super::statements::IS_TOP_UP;
use crate::store::Overview;

/// What the operator has had of other orgs' sales, less what it has given back of that.
const FEES: &str = "SELECT CAST(coalesce(sum(entries.amount), 0) AS BIGINT)
    FROM (SELECT seq FROM movements WHERE org = $1 AND at_ms >= $2 AND at_ms < $3) AS own CROSS JOIN entries
    LEFT JOIN transfer_refunds ON cause != 'post' AND transfer_refunds.seq = source
    CROSS JOIN transfers
    WHERE entries.seq = own.seq
        AND (cause = 'post' OR cause = 'refund' AND entries.amount < 0 OR cause = 'unrefund' AND entries.amount > 0)
        AND transfers.seq = coalesce(transfer_refunds.transfer, source) AND payee != $1";

pub fn read(db: Conn<'_>, operator: &str, period_ms: Range<i64>) -> SqlResult<Overview> {
    let total = |column| format!("CAST(coalesce(sum({column}), 0) AS BIGINT)");
    let (in_period, own) = (params![period_ms.start, period_ms.end], params![operator]);
    // A top-up is counted as it is spent. A tally is of one listing, so any of its payments tells.
    let sql = format!(
        "SELECT {}, {}, {} FROM tallies WHERE role = 'payee' AND day_ms >= $1 AND day_ms < $2 AND NOT EXISTS
            (SELECT 1 FROM settlements WHERE seq = first_seq AND {IS_TOP_UP})",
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
