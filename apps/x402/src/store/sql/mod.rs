//! The store in SQL, for either engine.

mod budgets;
mod open;
mod quotes;
mod refunds;
mod rows;
mod shared;
mod statements;
mod sweep;
mod transfers;
mod unique;
mod write;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use farebox_kit::{
    db::{Batcher, Db, Row, SqlError, StoreError},
    page::Page,
    params,
};
pub use farebox_ledger::SCHEMA;
use farebox_ledger::money::Sheet;
use farebox_plane::rail::Answer;
use farebox_wire::{LEDGER_NETWORK, SettlementId, Usd};
use parking_lot::Mutex;
use prost::Message;

use self::{
    open::Open,
    rows::{BY_ID, claim},
    shared::Shared,
    unique::BY_BILL,
};
use crate::{
    claim::{Claim, remark::Remark},
    store::{ANSWER_ROW_BYTES, Change, CoverSearch, Store, Unpaid, Written},
};

const APP: &str = "x402";
const MAX_REMEMBERED_FUNDS: usize = 65_536;

/// Deletes claims that never cost anything, once their credentials have long expired. The newest
/// row stays, so that no `seq` is used twice.
pub(crate) const RETIRE: &str = "DELETE FROM settlements WHERE seq IN (SELECT seq FROM settlements
    WHERE (payment = 'refused' OR payment = 'covered') AND expires_ms < $1 AND delivery != 'delivered'
    AND seq < (SELECT max(seq) FROM settlements) LIMIT $2)";
/// Deletes the causes of old failures. The operator's decisions stay.
pub(crate) const RETIRE_FAILURES: &str = "DELETE FROM remarks WHERE seq IN (SELECT seq FROM remarks WHERE kind = 'failed' AND created_ms < $1 LIMIT $2)";

/// The store in a database that has [`SCHEMA`].
pub struct Sql {
    pub db: Db,
    recent: Arc<Recent>,
    changes: Batcher<Change, Written>,
    sweeping: tokio::sync::Mutex<()>,
}

/// What spares a payment in flight most of its reads.
struct Recent {
    claims: Claims,
    /// What recent orgs had available. If it has been spent since, the write refuses the payment.
    funds: Mutex<HashMap<String, Usd>>,
}

enum Claims {
    Here(Mutex<Open>),
    Shared(Shared),
}

impl Sql {
    /// On SQLite, nothing else may change an open claim in `db` from here on.
    pub fn open(db: Db) -> Result<Self, StoreError> {
        let claims = if db.is_shared() {
            Claims::Shared(Shared::new(&db))
        } else {
            let mut open = Open::default();
            let rows =
                db.read_here(|db| db.all("SELECT * FROM settlements WHERE open", [], claim))?;
            rows.into_iter().for_each(|claim| open.put(claim));
            Claims::Here(Mutex::new(open))
        };
        let recent = Arc::new(Recent { claims, funds: Mutex::default() });
        let writing = recent.clone();
        let changes =
            Batcher::new(&db, APP, 1, move |db, changes| writing.clone().write(db, changes));
        Ok(Self { db, recent, changes, sweeping: Default::default() })
    }
}

impl Recent {
    /// Batches run one at a time, so the copy of the open claims changes in the order of commits.
    async fn write(
        self: Arc<Self>,
        db: Db,
        changes: Vec<Change>,
    ) -> Result<Vec<Written>, StoreError> {
        let changes = Arc::new(changes);
        let batch = changes.clone();
        let (written, sheet) = db.write_hot(move |db| write::apply(db, &batch)).await?;
        if let Claims::Here(open) = &self.claims {
            let mut open = open.lock();
            let done = changes.iter().zip(&written).filter(|(_, it)| **it == Written::Done);
            done.flat_map(|(change, _)| write::claims(change)).for_each(|it| open.put(it.clone()));
        }
        let mut funds = self.funds.lock();
        if funds.len() >= MAX_REMEMBERED_FUNDS {
            funds.clear();
        }
        funds.extend(sheet.into_funds());
        Ok(written)
    }
}

#[async_trait]
impl Store for Sql {
    async fn write(&self, change: Change) -> Result<Written, StoreError> {
        self.changes.call(change).await
    }

    async fn has_funds(&self, org: &str, amount: Usd, afresh: bool) -> Result<bool, StoreError> {
        if !afresh && self.recent.funds.lock().get(org).is_some_and(|had| *had >= amount) {
            return Ok(true);
        }
        let org = org.to_owned();
        self.db
            .read(move |db| Ok(Sheet::of_orgs(db, [org.as_str()])?.available(&org) >= amount))
            .await
    }

    async fn get(&self, id: SettlementId) -> Result<Option<Claim>, StoreError> {
        let open = match &self.recent.claims {
            Claims::Shared(shared) => return Ok(shared.by_id.call(id).await?.pop()),
            Claims::Here(open) => open.lock().get(id).cloned(),
        };
        let stored = || self.db.read_here(|db| db.one(BY_ID, params![&id], claim));
        open.map_or_else(stored, |claim| Ok(Some(claim)))
    }

    async fn key_holder(&self, signer: &str, key: [u8; 32]) -> Result<Option<Claim>, StoreError> {
        let sql = "SELECT * FROM settlements WHERE signer = $1 AND idempotency_key = $2 AND key_turn IS NOT NULL
            ORDER BY key_turn DESC LIMIT 1";
        self.db.one(sql, params![signer.to_owned(), key.to_vec()], claim).await
    }

    async fn last_pass(&self, signer: &str, listing: &str) -> Result<Option<Claim>, StoreError> {
        let sql =
            "SELECT * FROM settlements WHERE signer = $1 AND listing = $2 AND pass_turn IS NOT NULL
            ORDER BY pass_turn DESC LIMIT 1";
        self.db.one(sql, params![signer.to_owned(), listing.to_owned()], claim).await
    }

    async fn bill_holder(&self, record: &str) -> Result<Option<Claim>, StoreError> {
        let (sql, record) = (format!("SELECT * {BY_BILL}"), record.to_owned());
        self.db.read(move |db| db.one(&sql, params![&record], claim)).await
    }

    async fn able_to_cover(&self, search: CoverSearch) -> Result<Vec<Claim>, StoreError> {
        let open = match &self.recent.claims {
            Claims::Shared(shared) => return shared.able_to_cover.call(search).await,
            Claims::Here(open) => open.lock(),
        };
        let able = open.of_signer(&search.new.signer).filter(|claim| search.matches(claim));
        Ok(able.take(CoverSearch::MAX_CLAIMS as usize).cloned().collect())
    }

    async fn open(&self, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
        match &self.recent.claims {
            Claims::Shared(_) => shared::open(&self.db, after, limit).await,
            Claims::Here(open) => {
                Ok(open.lock().after(after.as_ref()).take(limit as usize).cloned().collect())
            }
        }
    }

    async fn unpaid(&self, signer: &str, since_ms: i64) -> Result<Unpaid, StoreError> {
        let claims = self.db.table_by("settlements", "unpaid");
        let sql = format!("SELECT CAST(coalesce(sum(coalesce(due, amount)) FILTER (WHERE signer = $1), 0) AS BIGINT),
                CAST(coalesce(sum(coalesce(due, amount)), 0) AS BIGINT)
            FROM {claims} WHERE on_credit AND settled_ms IS NULL AND (open OR created_ms > $2)
                AND (upto IS NULL OR network != '{LEDGER_NETWORK}')");
        let read =
            |row: Row<'_>| Ok(Unpaid { payer_micros: row.get(0)?, total_micros: row.get(1)? });
        Ok(self.db.one(sql, params![signer.to_owned(), since_ms], read).await?.unwrap_or_default())
    }

    async fn doubts(&self, page: Page) -> Result<Vec<(i64, Claim)>, StoreError> {
        let claims = self.db.table_by("settlements", "doubts");
        let sql = format!("SELECT * FROM {claims} WHERE (payment = 'owed'
            OR (payment = 'dispatched' AND delivery != 'leased') OR (delivery = 'delivered' AND settled_ms IS NULL))
            AND refunded < coalesce(captured, amount) AND seq < $1
            AND NOT EXISTS (SELECT 1 FROM remarks WHERE settlement = settlements.id AND kind = 'closed')
            ORDER BY seq DESC LIMIT $2");
        self.db.page(sql, page, None, claim).await
    }

    async fn remarks(&self, id: SettlementId) -> Result<Vec<Remark>, StoreError> {
        let sql = "SELECT kind, actor, detail, created_ms FROM remarks WHERE settlement = $1 ORDER BY seq";
        let read = move |row: Row<'_>| {
            Ok(Remark {
                settlement: id,
                kind: row.get(0)?,
                actor: row.get(1)?,
                detail: row.get(2)?,
                created_ms: row.get(3)?,
            })
        };
        self.db.read(move |db| db.all(sql, params![&id], read)).await
    }

    async fn answer(&self, id: SettlementId, wall_ms: i64) -> Result<Option<Answer>, StoreError> {
        let sql = "SELECT answer FROM answers WHERE id = $1 AND expires_ms > $2";
        let decode = |row: Row<'_>| {
            Answer::decode(&row.get::<Vec<u8>>(0)?[..])
                .map_err(|error| SqlError::Failed(error.to_string()))
        };
        self.db.read(move |db| db.one(sql, params![&id, wall_ms], decode)).await
    }

    async fn answer_bytes(&self) -> Result<Vec<(String, String, usize)>, StoreError> {
        // The lengths are taken first, or SQLite would load every answer into memory to sort it.
        let sql = "WITH sizes AS MATERIALIZED (SELECT id, length(answer) AS bytes FROM answers)
            SELECT coalesce(payer, signer, ''), coalesce(payee_org, ''), CAST(sum(bytes + $1) AS BIGINT)
            FROM sizes LEFT JOIN settlements USING (id) GROUP BY 1, 2";
        let read = |row: Row<'_>| Ok((row.get(0)?, row.get(1)?, row.get(2)?));
        self.db.scan(move |db| db.all(sql, params![ANSWER_ROW_BYTES as i64], read)).await
    }

    async fn forget_answers(&self, wall_ms: i64, limit: u32) -> Result<usize, StoreError> {
        let any = "SELECT 1 FROM answers WHERE expires_ms <= $1 LIMIT 1";
        if self.db.one(any, params![wall_ms], |_| Ok(())).await?.is_none() {
            return Ok(0);
        }
        let sql = "DELETE FROM answers WHERE id IN (SELECT id FROM answers WHERE expires_ms <= $1 LIMIT $2)";
        self.db.write(["answers".into()], move |db| db.run(sql, params![wall_ms, limit])).await
    }
}
