//! Applies a batch of changes: reads all that they touch, decides each in memory, and writes the
//! result. On PostgreSQL that is two round trips, and rows are locked only within the second.
//!
//! If another replica has changed what a decision rests on, a constraint fails and the batch runs
//! again. Rows are written in a fixed order: claims by id, budgets, and then the ledger's.

use std::collections::{BTreeMap, BTreeSet};

use farebox_kit::{
    db::{Conn, Row, SqlError, SqlResult},
    params,
};
use farebox_ledger::money::{Booked, Sheet, State, Transfer, Unbooked};
use farebox_plane::rail::Answer;
use farebox_wire::SettlementId;
use prost::Message;

use super::{
    budgets::{self, BudgetBatch},
    rows, transfers,
    unique::{self, Unique},
};
use crate::{
    claim::{Claim, budget::is_free},
    store::{Change, Written},
};

const STORED: &str = "SELECT settlements.id, settlements.seq, version, payment, settled_ms IS NOT NULL, counted_by, transfer, state
    FROM settlements LEFT JOIN transfers ON transfers.seq = transfer WHERE settlements.id = $1";

/// What a batch knows of one claim.
#[derive(Default)]
struct Entry<'a> {
    /// None for a claim that this batch inserts.
    stored: Option<Stored>,
    version: u32,
    is_free: bool,
    counted_by: u32,
    booked: Option<Booked>,
    /// The claim as the batch leaves it, if that differs.
    changed: Option<&'a Claim>,
}

#[derive(Clone, Copy)]
struct Stored {
    seq: i64,
    version: u32,
    is_settled: bool,
}

struct Batch<'a> {
    claims: BTreeMap<SettlementId, Entry<'a>>,
    taken: BTreeSet<Unique>,
    budgets: BudgetBatch,
    sheet: Sheet,
    /// Values of `seq` for new claims.
    free_seqs: Vec<i64>,
    answers: Vec<&'a (SettlementId, Answer, i64)>,
    stale_answers: Vec<SettlementId>,
}

/// Returns what became of each change, and the ledger's sheet as they left it.
pub fn apply(db: Conn<'_>, changes: &[Change]) -> SqlResult<(Vec<Written>, Sheet)> {
    let implied: Vec<_> =
        changes.iter().map(|change| transfers::implied_by(paying(change)?)).collect();
    let transfers: Vec<_> = implied.iter().flatten().map(|(transfer, _)| transfer).collect();
    let mut batch = Batch::read(db, changes, &transfers)?;
    let written =
        changes.iter().zip(&implied).map(|(change, it)| batch.decide(change, it.as_ref()));
    let written = written.collect::<SqlResult<_>>()?;
    batch.save(db)?;
    Ok((written, batch.sheet))
}

fn updated(change: &Change) -> Option<&Claim> {
    change.update.as_ref().map(|(_, claim)| claim)
}

/// The claim whose money a change can move.
fn paying(change: &Change) -> Option<&Claim> {
    updated(change).or(change.insert.as_ref())
}

/// The claims that a change writes.
pub fn claims(change: &Change) -> impl Iterator<Item = &Claim> {
    change.insert.iter().chain(updated(change))
}

fn entry<'a>(row: Row<'_>) -> SqlResult<(SettlementId, Entry<'a>)> {
    let (seq, version, is_settled) = (row.get(1)?, row.get(2)?, row.get(4)?);
    let booked = Option::zip(row.get(6)?, row.get(7)?).map(|(seq, state)| Booked { seq, state });
    let (stored, is_free) = (Some(Stored { seq, version, is_settled }), is_free(row.get(3)?));
    let entry = Entry { stored, version, is_free, counted_by: row.get(5)?, booked, changed: None };
    Ok((SettlementId(row.get(0)?), entry))
}

impl<'a> Batch<'a> {
    fn read(db: Conn<'_>, changes: &'a [Change], transfers: &[&Transfer]) -> SqlResult<Self> {
        let new: Vec<_> = changes.iter().filter_map(|change| change.insert.as_ref()).collect();
        let freed = changes.iter().filter_map(updated).filter(|it| is_free(it.progress.payment));
        let ids = changes.iter().flat_map(claims).map(|claim| params![&claim.id]);
        let claims = db.ask(STORED, ids, entry)?;
        let taken = unique::ask(db, &new)?;
        let budgets = budgets::ask(db, new.iter().copied().chain(freed))?;
        // After the budgets, so that a claim which one counts is numbered above its `since_seq`.
        let seqs = db.ask_seqs("settlements", new.len())?;
        Ok(Self {
            sheet: Sheet::of_transfers(db, transfers)?,
            claims: claims.rows()?.into_iter().collect(),
            taken: taken.read()?,
            budgets: BudgetBatch::new(budgets.rows()?),
            free_seqs: seqs.rows()?,
            answers: Vec::new(),
            stale_answers: Vec::new(),
        })
    }

    fn admits(&self, Change { insert, update, .. }: &Change) -> bool {
        let is_new = |claim: &Claim| {
            !self.claims.contains_key(&claim.id)
                && unique::of(claim).all(|wanted| !self.taken.contains(&wanted))
                && self.budgets.have_room(claim)
        };
        let follows = |(was, claim): &(u32, Claim)| {
            self.claims.get(&claim.id).is_some_and(|known| known.version == *was)
        };
        insert.as_ref().is_none_or(is_new) && update.as_ref().is_none_or(follows)
    }

    fn decide(
        &mut self,
        change: &'a Change,
        implied: Option<&(Transfer, State)>,
    ) -> SqlResult<Written> {
        if !self.admits(change) {
            return Ok(Written::Lost);
        }
        if let Some((transfer, state)) = implied {
            let booked = self.claims.get(&transfer.id).and_then(|known| known.booked);
            match self.sheet.bring(transfer, booked, *state) {
                Ok(booked) => self.claims.entry(transfer.id).or_default().booked = Some(booked),
                Err(Unbooked::NoFunds) => return Ok(Written::NoFunds),
                // Claims and balances are read at different instants, so they can disagree.
                Err(Unbooked::Impossible) => {
                    let cause =
                        format!("{} cannot be {} on the ledger", transfer.id, state.as_str());
                    return Err(SqlError::Conflict(cause));
                }
            }
        }
        for claim in claims(change) {
            self.put(claim, change.insert.as_ref().is_some_and(|new| new.id == claim.id));
        }
        self.answers.retain(|(id, ..)| Some(*id) != change.forget);
        self.stale_answers.extend(change.forget);
        self.answers.extend(&change.keep);
        Ok(Written::Done)
    }

    fn put(&mut self, claim: &'a Claim, is_new: bool) {
        let (entry, is_free) =
            (self.claims.entry(claim.id).or_default(), is_free(claim.progress.payment));
        if is_new {
            self.taken.extend(unique::of(claim));
            entry.counted_by = self.budgets.spend(claim);
        } else if is_free && !entry.is_free {
            self.budgets.give_back(claim, entry.stored.map(|stored| stored.seq), entry.counted_by);
        }
        (entry.version, entry.is_free, entry.changed) =
            (claim.progress.version, is_free, Some(claim));
    }

    fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let (mut updates, mut inserts, mut settled) = (Vec::new(), Vec::new(), Vec::new());
        let mut free_seqs = self.free_seqs.iter();
        for entry in self.claims.values() {
            let Some(claim) = entry.changed else { continue };
            let seq = entry.stored.map(|stored| stored.seq).or_else(|| free_seqs.next().copied());
            let seq = seq.ok_or_else(|| SqlError::failed("a new claim has no seq"))?;
            let transfer = entry.booked.map(|booked| booked.seq);
            match entry.stored {
                Some(was) => {
                    updates.push(rows::updated(seq, was.version, &claim.progress, transfer))
                }
                None => inserts.push(rows::inserted(seq, claim, transfer, entry.counted_by)),
            }
            if claim.progress.settled_ms.is_some()
                && !entry.stored.is_some_and(|was| was.is_settled)
            {
                settled.push(params![seq]);
            }
        }
        db.defer(rows::UPDATE, updates)?;
        db.defer(rows::INSERT, inserts)?;
        db.defer("INSERT INTO unswept VALUES ($1)", settled)?;
        db.defer(
            "DELETE FROM answers WHERE id = $1",
            self.stale_answers.iter().map(|id| params![id]),
        )?;
        let answers =
            self.answers.iter().map(|(id, answer, ms)| params![id, *ms, answer.encode_to_vec()]);
        db.defer("INSERT INTO answers VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", answers)?;
        self.budgets.save(db)?;
        self.sheet.save(db)
    }
}
