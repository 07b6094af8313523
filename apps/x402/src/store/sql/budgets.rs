//! Budgets as rows, and a working copy of those that a batch of changes touches.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Row, SqlResult, StoreError},
    page::Page,
    params,
};
use farebox_wire::Usd;

use super::Sql;
use crate::{
    claim::{
        Claim,
        budget::{Budget, Subject, subjects},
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
    })
}

fn find(db: Conn<'_>, subjects: &BTreeSet<Subject>) -> SqlResult<Vec<Budget>> {
    let sets: Vec<_> = subjects.iter().map(|(org, subject)| params![org, subject]).collect();
    db.each("SELECT * FROM budgets WHERE org = ? AND subject = ?", &sets, budget)
}

#[derive(Default)]
pub struct BudgetBatch(BTreeMap<Subject, Budget>);

impl BudgetBatch {
    pub fn load<'a>(db: Conn<'_>, claims: impl Iterator<Item = &'a Claim>) -> SqlResult<Self> {
        let found = find(db, &claims.flat_map(subjects).collect())?;
        Ok(Self(
            found
                .into_iter()
                .map(|budget| ((budget.org.clone(), budget.subject.clone()), budget))
                .collect(),
        ))
    }

    /// Counts a new claim against all its budgets, or against none if one has no room.
    pub fn spend(&mut self, claim: &Claim) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let after = |subject: Subject| {
            Some(
                self.0
                    .get(&subject)?
                    .spend(claim.amount, claim.created_ms)
                    .map(|after| (subject, after)),
            )
        };
        subjects(claim)
            .filter_map(after)
            .collect::<Result<Vec<_>, _>>()
            .map(|after| self.0.extend(after))
            .is_ok()
    }

    pub fn give_back(&mut self, seq: i64, claim: &Claim) {
        for subject in subjects(claim) {
            if let Some(budget) = self.0.get_mut(&subject).filter(|budget| seq > budget.since_seq) {
                budget.give_back(claim.amount, claim.created_ms);
            }
        }
    }

    pub fn save(&self, db: Conn<'_>) -> SqlResult<()> {
        let sets: Vec<_> = self
            .0
            .values()
            .map(|b| params![b.day_ms, b.day_spent, b.month_spent, &b.org, &b.subject])
            .collect();
        db.run_each("UPDATE budgets SET day_ms = ?, day_spent = ?, month_spent = ? WHERE org = ? AND subject = ?", &sets).map(drop)
    }
}

#[async_trait]
impl Budgets for Sql {
    async fn set_budget(
        &self,
        new: Budget,
        max_per_org: u32,
    ) -> Result<Option<Budget>, StoreError> {
        let sql = "INSERT INTO budgets (org, subject, per_payment, per_day, per_month, since_seq, day_ms, day_spent, month_spent)
            SELECT ?1, ?2, ?3, ?4, ?5, (SELECT coalesce(max(seq), 0) FROM settlements), 0, 0, 0
            WHERE (SELECT count(*) FROM budgets WHERE org = ?1 AND subject != ?2) < ?6
            ON CONFLICT (org, subject) DO UPDATE SET per_payment = ?3, per_day = ?4, per_month = ?5 RETURNING *";
        let values =
            params![new.org, new.subject, new.per_payment, new.per_day, new.per_month, max_per_org];
        self.db.write(move |db| db.one(sql, values, budget)).await
    }

    async fn remove_budget(&self, (org, subject): Subject) -> Result<Option<Budget>, StoreError> {
        let sql = "DELETE FROM budgets WHERE org = ? AND subject = ? RETURNING *";
        self.db.write(move |db| db.one(sql, params![org, subject], budget)).await
    }

    async fn budgets_of(&self, subjects: BTreeSet<Subject>) -> Result<Vec<Budget>, StoreError> {
        self.db.read(move |db| find(db, &subjects)).await
    }

    async fn budgets(&self, org: String, page: Page) -> Result<Vec<(i64, Budget)>, StoreError> {
        self.db
            .page(
                "SELECT * FROM budgets WHERE org = ?3 AND seq < ?1 ORDER BY seq DESC LIMIT ?2",
                page,
                Some(org),
                budget,
            )
            .await
    }
}
