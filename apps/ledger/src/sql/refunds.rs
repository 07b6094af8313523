//! Refunds as rows. One is decided when it is first seen, and a refusal is remembered.

use farebox_kit::{
    db::{Conn, Index, SqlError, SqlResult},
    params,
};
use farebox_wire::shares::{self, Share};

use super::{balances, save_movements, transfer};
use crate::{
    refunds::{Refund, RefundState},
    sheet::Sheet,
};

/// Makes a refund, or with `undo` reverses it. Returns whether it now stands.
pub fn apply(db: Conn<'_>, index: &Index, refund: &Refund, undo: bool) -> SqlResult<bool> {
    let found = index
        .find(db, [&refund.settlement.0[..]], |row| Ok((row.get::<i64>(0)?, transfer(row)?)))?
        .pop();
    let (transfer_seq, transfer) =
        found.ok_or_else(|| SqlError("a refund names no transfer".into()))?;
    let orgs = transfer.parts().map(|(org, _)| org.as_str()).chain([transfer.payer.as_str()]);
    let mut sheet = Sheet { balances: balances(db, orgs)?, ..Sheet::default() };
    let sql = "SELECT seq, state, parts FROM refunds WHERE id = ?";
    let known =
        db.one(sql, params![&refund.id], |row| Ok((row.get(0)?, row.get(1)?, row.json(2)?)))?;
    let (seq, parts): (i64, Option<Vec<Share>>) = match known {
        Some((seq, RefundState::Done, parts)) if undo => {
            db.run(
                "UPDATE refunds SET state = ? WHERE seq = ?",
                params![RefundState::Undone, seq],
            )?;
            (seq, parts)
        }
        Some((_, state, _)) => return Ok(state == RefundState::Done),
        None => {
            let sql = "SELECT CAST(coalesce(sum(amount), 0) AS BIGINT) FROM refunds WHERE transfer = ? AND state = 'done'";
            let earlier = db.one(sql, params![transfer_seq], |row| row.usd(0))?.unwrap_or_default();
            let available =
                |org: &str| sheet.balances.get(org).copied().unwrap_or_default().available;
            let parts = refund.parts(&transfer, earlier, available).filter(|_| !undo);
            let state = if parts.is_some() { RefundState::Done } else { RefundState::Refused };
            let sql = "INSERT INTO refunds (id, transfer, state, amount, parts, created_ms) VALUES (?, ?, ?, ?, ?, ?) RETURNING seq";
            let values = params![
                &refund.id,
                transfer_seq,
                state,
                refund.amount,
                parts.as_deref().and_then(shares::stored),
                refund.created_ms
            ];
            (db.one(sql, values, |row| row.get(0))?.unwrap_or_default(), parts)
        }
    };
    let Some(parts) = parts else { return Ok(false) };
    refund
        .movements(&transfer, &parts, undo)
        .into_iter()
        .try_for_each(|movement| sheet.book(seq, movement))?;
    save_movements(db, &sheet).map(|()| !undo)
}
