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
use farebox_ledger::money::{Booked, Maximum, Sheet, State, Transfer, Unbooked};
use farebox_plane::rail::Answer;
use farebox_wire::{SettlementId, Usd};
use prost::Message;

use super::{
    budgets::{self, BudgetBatch},
    rows, transfers,
    unique::{self, Unique},
};
use crate::{
    claim::{
        Claim,
        budget::{counted, is_free},
        remark::Remark,
        state::PaymentState,
    },
    store::{Change, Written},
};

const STORED: &str = "SELECT settlements.id, settlements.seq, version, payment, captured, counted_by, transfer, state
    FROM settlements LEFT JOIN transfers ON transfers.seq = transfer WHERE settlements.id = $1";

/// What a batch knows of one claim.
#[derive(Default)]
struct Entry<'a> {
    /// None for a claim that this batch inserts.
    stored: Option<Stored>,
    /// Given to a new claim once it is admitted.
    seq: Option<i64>,
    version: u32,
    /// Its payment's state, and what it has captured. None until a new claim is admitted.
    money: Option<(PaymentState, Option<Usd>)>,
    counted_by: u32,
    booked: Option<Booked>,
    /// The claim as the batch leaves it, if that differs.
    changed: Option<&'a Claim>,
}

#[derive(Clone, Copy)]
struct Stored {
    version: u32,
    is_settled: bool,
}

struct Batch<'a> {
    claims: BTreeMap<SettlementId, Entry<'a>>,
    taken: BTreeSet<Unique>,
    budgets: BudgetBatch,
    sheet: Sheet,
    /// Values of `seq` for new claims.
    free_seqs: std::vec::IntoIter<i64>,
    answers: Vec<&'a (SettlementId, Answer, i64)>,
    stale_answers: Vec<SettlementId>,
    remarks: Vec<&'a Remark>,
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
    let (version, captured) = (row.get(2)?, row.get::<Option<_>>(4)?.map(Usd::from_micros));
    let entry = Entry {
        stored: Some(Stored { version, is_settled: captured.is_some() }),
        seq: Some(row.get(1)?),
        version,
        money: Some((row.get(3)?, captured)),
        counted_by: row.get(5)?,
        booked: Option::zip(row.get(6)?, row.get(7)?).map(|(seq, state)| Booked { seq, state }),
        changed: None,
    };
    Ok((SettlementId(row.get(0)?), entry))
}

impl<'a> Batch<'a> {
    fn read(db: Conn<'_>, changes: &'a [Change], transfers: &[&Transfer]) -> SqlResult<Self> {
        let new: Vec<_> = changes.iter().filter_map(|change| change.insert.as_ref()).collect();
        let may_cost_less =
            |claim: &&Claim| is_free(claim.progress.payment) || claim.upto.is_some();
        let freed = changes.iter().filter_map(updated).filter(may_cost_less);
        let maximums = changes.iter().filter_map(paying).filter(|claim| claim.upto.is_some());
        let reserving: Vec<_> = maximums.filter_map(|claim| claim.payer.as_deref()).collect();
        let ids = changes.iter().flat_map(claims).map(|claim| params![&claim.id]);
        let claims = db.ask(STORED, ids, entry)?;
        let taken = unique::ask(db, &new)?;
        let budgets = budgets::ask(db, new.iter().copied().chain(freed))?;
        // After the budgets, so that a claim which one counts is numbered above its `since_seq`.
        let seqs = db.ask_seqs("settlements", new.len())?;
        Ok(Self {
            sheet: Sheet::of_transfers(db, transfers, &reserving)?,
            claims: claims.rows()?.into_iter().collect(),
            taken: taken.read()?,
            budgets: BudgetBatch::new(budgets.rows()?),
            free_seqs: seqs.rows()?.into_iter(),
            answers: Vec::new(),
            stale_answers: Vec::new(),
            remarks: Vec::new(),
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
        match paying(change).map_or(Ok(()), |claim| self.book(claim, implied)) {
            Ok(()) => {}
            Err(Unbooked::NoFunds) => return Ok(Written::NoFunds),
            // Claims and balances are read at different instants, so they can disagree.
            Err(Unbooked::Impossible) => {
                let id = paying(change).map(|claim| claim.id.to_string()).unwrap_or_default();
                return Err(SqlError::Conflict(format!("{id} cannot be booked on the ledger")));
            }
        }
        for claim in claims(change) {
            self.put(claim, change.insert.as_ref().is_some_and(|new| new.id == claim.id));
        }
        self.answers.retain(|(id, ..)| Some(*id) != change.forget);
        self.stale_answers.extend(change.forget);
        self.answers.extend(&change.keep);
        self.remarks.extend(change.remark.as_deref());
        Ok(Written::Done)
    }

    /// Brings the ledger into line with a claim. Without the funds for that, it changes nothing.
    fn book(&mut self, claim: &Claim, implied: Option<&(Transfer, State)>) -> Result<(), Unbooked> {
        let known = self.claims.get(&claim.id);
        let (booked, was) = (known.and_then(|it| it.booked), known.and_then(|it| it.money));
        let was_reserved = was.is_some_and(|(payment, _)| claim.is_reserved_while(payment));
        if was_reserved != claim.is_reserved_while(claim.progress.payment) {
            // A new claim is about to be given the next number.
            let seq = known.and_then(|it| it.seq).or(self.free_seqs.as_slice().first().copied());
            let (seq, org) = seq.zip(claim.payer.as_deref()).ok_or(Unbooked::Impossible)?;
            let maximum = Maximum { claim: seq, org, amount: claim.amount };
            if was_reserved { self.sheet.release(maximum) } else { self.sheet.reserve(maximum) }?;
        }
        if let Some((transfer, state)) = implied {
            let booked = self.sheet.bring(transfer, booked, *state)?;
            self.claims.entry(claim.id).or_default().booked = Some(booked);
        }
        Ok(())
    }

    fn put(&mut self, claim: &'a Claim, is_new: bool) {
        let (entry, progress) = (self.claims.entry(claim.id).or_default(), &claim.progress);
        if is_new {
            self.taken.extend(unique::of(claim));
            (entry.seq, entry.counted_by) = (self.free_seqs.next(), self.budgets.spend(claim));
        }
        let before =
            entry.money.map_or(claim.amount, |(was, captured)| counted(claim, was, captured));
        let after = counted(claim, progress.payment, progress.captured);
        if after < before {
            let less = Usd::from_micros(before.micros() - after.micros());
            self.budgets.give_back(claim, less, entry.stored.and(entry.seq), entry.counted_by);
        }
        (entry.version, entry.changed) = (progress.version, Some(claim));
        entry.money = Some((progress.payment, progress.captured));
    }

    fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let (mut updates, mut inserts, mut settled) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.claims.values() {
            let Some(claim) = entry.changed else { continue };
            let seq = entry.seq.ok_or_else(|| SqlError::failed("a new claim has no seq"))?;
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
        let remarks = self
            .remarks
            .iter()
            .map(|it| params![&it.settlement, it.kind, &it.actor, &it.detail, it.created_ms]);
        db.defer("INSERT INTO remarks (settlement, kind, actor, detail, created_ms) VALUES ($1, $2, $3, $4, $5)", remarks)?;
        self.budgets.save(db)?;
        self.sheet.save(db)
    }
}
