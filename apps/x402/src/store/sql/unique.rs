//! What only one claim can have, besides its id: a quote, a bill, and a turn at an idempotency key
//! or at a pass.
//! Unique indexes enforce these. They are looked up first, so that a loser spares its batch.

use std::collections::BTreeSet;

use farebox_kit::{
    db::{Asked, Conn, SqlResult},
    params,
};

use crate::claim::Claim;

pub const BY_BILL: &str =
    "FROM settlements WHERE bill = $1 AND payment != 'refused' AND payment != 'covered'";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Unique {
    Quote([u8; 32]),
    Bill(String),
    /// A signer, an idempotency key and a turn at it.
    Turn(String, [u8; 32], u32),
    /// A signer, a listing and a turn at its pass.
    Pass(String, String, u32),
}

fn live_bill(claim: &Claim) -> Option<&String> {
    claim.bill.as_ref().filter(|_| claim.covered_by.is_none())
}

fn turn(claim: &Claim) -> Option<(&String, &[u8; 32], u32)> {
    Some((&claim.signer, claim.idempotency_key.as_ref()?, claim.key_turn?))
}

fn pass(claim: &Claim) -> Option<(&String, &String, u32)> {
    Some((&claim.signer, &claim.listing, claim.pass?.turn?))
}

pub fn of(claim: &Claim) -> impl Iterator<Item = Unique> {
    let turn = turn(claim).map(|(signer, key, turn)| Unique::Turn(signer.clone(), *key, turn));
    let pass = pass(claim).map(|(signer, to, turn)| Unique::Pass(signer.clone(), to.clone(), turn));
    [claim.quote.map(Unique::Quote), live_bill(claim).cloned().map(Unique::Bill), turn, pass]
        .into_iter()
        .flatten()
}

pub struct Taken<'a>([Asked<'a, Unique>; 4]);

/// Asks which of those that the `new` claims want are taken.
pub fn ask<'a>(db: Conn<'a>, new: &[&Claim]) -> SqlResult<Taken<'a>> {
    let quotes = new.iter().filter_map(|claim| Some(params![claim.quote.as_ref()?]));
    let bills = new.iter().filter_map(|claim| Some(params![live_bill(claim)?]));
    let turns = new.iter().filter_map(|claim| turn(claim).map(|(a, b, c)| params![a, b, c]));
    let by_turn = "SELECT signer, idempotency_key, key_turn FROM settlements
        WHERE signer = $1 AND idempotency_key = $2 AND key_turn = $3";
    let passes = new.iter().filter_map(|claim| pass(claim).map(|(a, b, c)| params![a, b, c]));
    let by_pass = "SELECT signer, listing, pass_turn FROM settlements WHERE signer = $1 AND listing = $2 AND pass_turn = $3";
    Ok(Taken([
        db.ask("SELECT quote FROM settlements WHERE quote = $1", quotes, |row| {
            row.get(0).map(Unique::Quote)
        })?,
        db.ask(&format!("SELECT bill {BY_BILL}"), bills, |row| row.get(0).map(Unique::Bill))?,
        db.ask(by_turn, turns, |row| Ok(Unique::Turn(row.get(0)?, row.get(1)?, row.get(2)?)))?,
        db.ask(by_pass, passes, |row| Ok(Unique::Pass(row.get(0)?, row.get(1)?, row.get(2)?)))?,
    ]))
}

impl Taken<'_> {
    pub fn read(self) -> SqlResult<BTreeSet<Unique>> {
        let mut taken = BTreeSet::new();
        for asked in self.0 {
            taken.extend(asked.rows()?);
        }
        Ok(taken)
    }
}
