//! Payouts as rows.

use farebox_kit::{
    db::{Conn, Row, SqlResult},
    params,
};

use super::{balances, save_movements};
use crate::{
    payouts::{Payout, PayoutState},
    sheet::Sheet,
    store::Requested,
};

pub fn payout(row: Row<'_>) -> SqlResult<Payout> {
    Ok(Payout {
        id: row.get("id")?,
        org: row.get("org")?,
        reference: row.get("ref")?,
        amount: row.usd("amount")?,
        destination: row.get("destination")?,
        state: row.get("state")?,
        note: row.get("note")?,
        created_ms: row.get("created_ms")?,
        decided_ms: row.get("decided_ms")?,
    })
}

fn sheet_of(db: Conn<'_>, org: &str) -> SqlResult<Sheet> {
    Ok(Sheet { balances: balances(db, [org])?, ..Sheet::default() })
}

pub fn request(db: Conn<'_>, new: Payout, max_open: u32) -> SqlResult<Requested> {
    let Payout { id, org, reference, amount, destination, state, created_ms, .. } = &new;
    if let Some(known) =
        db.one("SELECT * FROM payouts WHERE org = ? AND ref = ?", params![org, reference], payout)?
    {
        return Ok(Requested::Payout(known.into()));
    }
    let mut sheet = sheet_of(db, org)?;
    if !sheet.covers(org, *amount, 1) {
        return Ok(Requested::Unaffordable);
    }
    let sql = "INSERT INTO payouts (id, org, ref, amount, destination, state, created_ms) SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7
        WHERE (SELECT count(*) FROM payouts WHERE state = 'requested' AND org = ?2) < ?8 RETURNING seq";
    let values = params![id, org, reference, *amount, destination, *state, *created_ms, max_open];
    let Some(seq) = db.one(sql, values, |row| row.get(0))? else { return Ok(Requested::TooMany) };
    sheet.book(seq, new.movement(org))?;
    save_movements(db, &sheet).map(|()| Requested::Payout(new.into()))
}

pub fn decide(
    db: Conn<'_>,
    id: &str,
    (state, note): (PayoutState, String),
    actor: &str,
    now_ms: i64,
) -> SqlResult<Option<Payout>> {
    let sql = "UPDATE payouts SET state = ?, note = ?, decided_ms = ? WHERE id = ? AND state = 'requested' RETURNING *";
    let Some((seq, decided)) =
        db.one(sql, params![state, note, now_ms, id], |row| Ok((row.get(0)?, payout(row)?)))?
    else {
        return db.one("SELECT * FROM payouts WHERE id = ?", params![id], payout);
    };
    let mut sheet = sheet_of(db, &decided.org)?;
    sheet.book(seq, decided.movement(actor))?;
    save_movements(db, &sheet).map(|()| Some(decided))
}
