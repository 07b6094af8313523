//! The ledger's part of a refund. It is decided when it is first seen, and a refusal is remembered.

use farebox_kit::{
    db::{Conn, SqlError, SqlResult},
    params,
};
use farebox_wire::shares::{self, Share};

use super::sheets::transfer;
use crate::{
    refund::{Refund, RefundState},
    sheet::Sheet,
};

impl Refund {
    /// Makes the refund once, or with `undo` reverses it. Returns whether it now stands. The caller
    /// must exclude other refunds of its settlement.
    pub fn book(&self, db: Conn<'_>, undo: bool) -> SqlResult<bool> {
        let sql = "SELECT transfers.* FROM settlements JOIN transfers ON transfers.seq = transfer
            WHERE settlements.id = $1 AND state = 'posted'";
        let found = db.one(sql, params![&self.settlement], |row| {
            Ok((row.get::<i64>(0)?, transfer(row, 0)?))
        })?;
        let (transfer_seq, transfer) =
            found.ok_or_else(|| SqlError::failed("a refund names no posted transfer"))?;
        let orgs = transfer.parts().map(|(org, _)| org.as_str()).chain([transfer.payer.as_str()]);
        let mut sheet = Sheet::of_orgs(db, orgs)?;
        let sql = "SELECT seq, state, parts FROM transfer_refunds WHERE id = $1";
        let known =
            db.one(sql, params![&self.id], |row| Ok((row.get(0)?, row.get(1)?, row.json(2)?)))?;
        let (seq, parts): (i64, Option<Vec<Share>>) = match known {
            Some((seq, RefundState::Done, parts)) if undo => {
                let sql = "UPDATE transfer_refunds SET state = $1 WHERE seq = $2";
                db.run(sql, params![RefundState::Undone, seq])?;
                (seq, parts)
            }
            Some((_, state, _)) => return Ok(state == RefundState::Done),
            None => {
                let sql = "SELECT CAST(coalesce(sum(amount), 0) AS BIGINT) FROM transfer_refunds WHERE transfer = $1 AND state = 'done'";
                let earlier =
                    db.one(sql, params![transfer_seq], |row| row.usd(0))?.unwrap_or_default();
                let parts =
                    self.parts(&transfer, earlier, |org| sheet.available(org)).filter(|_| !undo);
                (self.insert(db, transfer_seq, parts.as_deref())?, parts)
            }
        };
        let Some(parts) = parts else { return Ok(false) };
        for movement in self.movements(&transfer, &parts, undo) {
            sheet.book(seq, movement)?;
        }
        sheet.save(db).map(|()| !undo)
    }

    /// Returns the row's `seq`.
    fn insert(&self, db: Conn<'_>, transfer_seq: i64, parts: Option<&[Share]>) -> SqlResult<i64> {
        let state = if parts.is_some() { RefundState::Done } else { RefundState::Refused };
        let sql = "INSERT INTO transfer_refunds (id, transfer, state, amount, parts, created_ms)
            VALUES ($1, $2, $3, $4, $5, $6) RETURNING seq";
        let parts = parts.and_then(shares::stored);
        let values = params![&self.id, transfer_seq, state, self.amount, parts, self.created_ms];
        Ok(db.one(sql, values, |row| row.get(0))?.unwrap_or_default())
    }
}
