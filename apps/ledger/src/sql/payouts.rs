//! Payouts as rows.

use farebox_kit::{
    db::{Conn, Row, SqlResult},
    params,
};

use crate::{
    payout::{Payout, PayoutState},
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

pub fn request(db: Conn<'_>, new: &Payout, max_open: u32) -> SqlResult<Requested> {
    let Payout { id, org, reference, amount, destination, state, created_ms, .. } = new;
    if let Some(known) = db.one(
        "SELECT * FROM payouts WHERE org = $1 AND ref = $2",
        params![org, reference],
        payout,
    )? {
        return Ok(Requested::Payout(known.into()));
    }
    let mut sheet = Sheet::of_orgs(db, [org.as_str()])?;
    if !sheet.covers(org, *amount, 1) {
        return Ok(Requested::Unaffordable);
    }
    let sql = "INSERT INTO payouts (id, org, ref, amount, destination, state, created_ms) SELECT $1, $2, $3, $4, $5, $6, $7
        WHERE (SELECT count(*) FROM payouts WHERE state = 'requested' AND org = $2) < $8 RETURNING seq";
    let values = params![id, org, reference, *amount, destination, *state, *created_ms, max_open];
    let Some(seq) = db.one(sql, values, |row| row.get(0))? else { return Ok(Requested::TooMany) };
    sheet.book(seq, new.movement(org))?;
    sheet.save(db).map(|()| Requested::Payout(new.clone().into()))
}

pub fn decide(
    db: Conn<'_>,
    id: &str,
    (state, note): &(PayoutState, String),
    actor: &str,
    now_ms: i64,
) -> SqlResult<Option<Payout>> {
    let sql = "UPDATE payouts SET state = $1, note = $2, decided_ms = $3 WHERE id = $4 AND state = 'requested' RETURNING *";
    let Some((seq, decided)) =
        db.one(sql, params![*state, note, now_ms, id], |row| Ok((row.get(0)?, payout(row)?)))?
    else {
        return db.one("SELECT * FROM payouts WHERE id = $1", params![id], payout);
    };
    let mut sheet = Sheet::of_orgs(db, [decided.org.as_str()])?;
    sheet.book(seq, decided.movement(actor))?;
    sheet.save(db).map(|()| Some(decided))
}
