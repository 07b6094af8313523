//! Budgets as rows, and a working copy of those that a batch of changes touches.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use farebox_kit::{
    db::{Asked, Conn, Row, SqlResult, StoreError},
    page::Page,
    params,
};
use farebox_wire::Usd;

use super::Sql;
use crate::{
    claim::{
        Claim,
        budget::{Budget, Subject, is_by_key, is_free, subjects},
    },
    store::Budgets,
};

fn budget(row: Row<'_>) -> SqlResult<Budget> {
    let limit =
        |column: usize| row.get::<Option<_>>(column).map(|micros| micros.map(Usd::from_micros));
    Ok(Budget {
        org: row.get(1)?,
        subject: row.get(2)?,
        per_payment: limit(3)?,
        per_day: limit(4)?,
        per_month: limit(5)?,
        since_seq: row.get(6)?,
        day_ms: row.get(7)?,
        day_spent: row.usd(8)?,
        month_spent: row.usd(9)?,
        auto_pay: row.get(10)?,
    })
}

const BY_SUBJECT: &str = "SELECT * FROM budgets WHERE org = $1 AND subject = $2";

/// Adds differences, so that replicas can count at once. It fails if the budget has been replaced,
/// has begun another day or would pass a limit, or if this begins a day from sums that are stale.
const ADD: &str = "UPDATE budgets SET day_spent = day_spent + $8, month_spent = month_spent + $9,
    day_ms = CASE WHEN since_seq = $3 AND day_ms = $4 AND ($7 = $4 OR day_spent = $5 AND month_spent = $6)
        AND ($8 <= 0 OR per_day IS NULL OR day_spent + $8 <= per_day)
        AND ($9 <= 0 OR per_month IS NULL OR month_spent + $9 <= per_month) THEN $7 END
    WHERE org = $1 AND subject = $2";

/// Asks for the budgets that `claims` count against.
pub fn ask<'a, 'c>(
    db: Conn<'a>,
    claims: impl Iterator<Item = &'c Claim>,
) -> SqlResult<Asked<'a, Budget>> {
    let subjects: BTreeSet<_> = claims.flat_map(subjects).collect();
    db.ask(BY_SUBJECT, subjects.iter().map(|(org, subject)| params![org, subject]), budget)
}

/// Each budget as it was read, and as it is now.
pub struct BudgetBatch(BTreeMap<Subject, (Budget, Budget)>);

impl BudgetBatch {
    pub fn new(read: Vec<Budget>) -> Self {
        let keyed = |it: Budget| ((it.org.clone(), it.subject.clone()), (it.clone(), it));
        Self(read.into_iter().map(keyed).collect())
    }

    /// The subjects that a new claim counts against, each with its bit in `counted_by`.
    fn counting<'a>(&self, claim: &'a Claim) -> impl Iterator<Item = (u32, Subject)> + use<'a> {
        let counts = !self.0.is_empty() && !is_free(claim.progress.payment);
        [1, 2].into_iter().filter(move |_| counts).zip(subjects(claim))
    }

    pub fn have_room(&self, claim: &Claim) -> bool {
        let mut budgets = self.counting(claim).filter_map(|(_, subject)| self.0.get(&subject));
        // The budget that let a key pay may have been removed since it was verified.
        let is_allowed = !is_by_key(claim)
            || subjects(claim)
                .next()
                .is_none_or(|key| self.0.get(&key).is_some_and(|(_, now)| now.auto_pay));
        is_allowed && budgets.all(|(_, now)| now.spend(claim.amount, claim.created_ms).is_ok())
    }

    /// Counts a new claim that they have room for, and returns its `counted_by`.
    pub fn spend(&mut self, claim: &Claim) -> u32 {
        let mut counted_by = 0;
        for (bit, subject) in self.counting(claim) {
            if let Some((_, now)) = self.0.get_mut(&subject)
                && let Ok(after) = now.spend(claim.amount, claim.created_ms)
            {
                (*now, counted_by) = (after, counted_by | bit);
            }
        }
        counted_by
    }

    /// Stops counting `amount` of a claim. `seq` is the claim's, unless it is new.
    pub fn give_back(&mut self, claim: &Claim, amount: Usd, seq: Option<i64>, counted_by: u32) {
        for (bit, subject) in [1, 2].into_iter().zip(subjects(claim)) {
            if let Some((_, now)) = self.0.get_mut(&subject)
                && counted_by & bit != 0
                && seq.is_none_or(|seq| seq > now.since_seq)
            {
                now.give_back(amount, claim.created_ms);
            }
        }
    }

    pub fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let added = |was: Usd, now: Usd| now.micros() as i64 - was.micros() as i64;
        #[rustfmt::skip]
        let sets = self.0.values().filter(|(was, now)| was != now).map(|(was, now)| params![
            &was.org, &was.subject, was.since_seq, was.day_ms, was.day_spent, was.month_spent,
            now.day_ms, added(was.day_spent, now.day_spent), added(was.month_spent, now.month_spent),
        ]);
        db.defer(ADD, sets)
    }
}

#[async_trait]
impl Budgets for Sql {
    async fn set_budget(
        &self,
        new: Budget,
        max_per_org: u32,
    ) -> Result<Option<Budget>, StoreError> {
        let sql = "INSERT INTO budgets (org, subject, per_payment, per_day, per_month, since_seq, day_ms, day_spent, month_spent, auto_pay)
            SELECT $1, $2, $3, $4, $5, (SELECT coalesce(max(seq), 0) FROM settlements), 0, 0, 0, $7
            WHERE (SELECT count(*) FROM budgets WHERE org = $1 AND subject != $2) < $6
            ON CONFLICT (org, subject) DO UPDATE SET per_payment = $3, per_day = $4, per_month = $5, auto_pay = $7 RETURNING *";
        let subjects = [new.org.clone()];
        let values = params![
            new.org,
            new.subject,
            new.per_payment,
            new.per_day,
            new.per_month,
            max_per_org,
            new.auto_pay
        ];
        self.db.write(subjects, move |db| db.one(sql, values, budget)).await
    }

    async fn remove_budget(&self, (org, subject): Subject) -> Result<Option<Budget>, StoreError> {
        let sql = "DELETE FROM budgets WHERE org = $1 AND subject = $2 RETURNING *";
        self.db.write([], move |db| db.one(sql, params![org, subject], budget)).await
    }

    async fn budgets_of(&self, subjects: BTreeSet<Subject>) -> Result<Vec<Budget>, StoreError> {
        let sets: Vec<_> =
            subjects.into_iter().map(|(org, subject)| params![org, subject]).collect();
        self.db.read(move |db| db.each(BY_SUBJECT, &sets, budget)).await
    }

    async fn budgets(&self, org: String, page: Page) -> Result<Vec<(i64, Budget)>, StoreError> {
        self.db
            .page(
                "SELECT * FROM budgets WHERE org = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2",
                page,
                Some(org),
                budget,
            )
            .await
    }
}
