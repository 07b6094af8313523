//! The store in SQL, for either engine.

mod budgets;
mod open;
mod quotes;
mod refunds;
mod rows;
mod shared;
mod statements;
mod tallies;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    db::{Batcher, Conn, Db, Index, Indexed, Row, Schema, SqlError, StoreError},
    page::Page,
    params,
};
use farebox_plane::rail::Answer;
use farebox_wire::SettlementId;
use parking_lot::Mutex;
use prost::Message;

use self::{
    open::Open,
    rows::{claim, numbered},
    shared::Shared,
    write::Claims,
};
use crate::{
    claim::Claim,
    store::{Change, CoverSearch, Store, Unpaid},
};

/// The rail's database.
pub const SCHEMA: Schema = Schema {
    app: "x402",
    migrations: &[
        include_str!("../../../migrations/0001_settlements.sql"),
        include_str!("../../../migrations/0002_quotes.sql"),
        include_str!("../../../migrations/0003_bills.sql"),
        include_str!("../../../migrations/0004_refunds.sql"),
        include_str!("../../../migrations/0005_course.sql"),
    ],
};

/// Deletes claims that never cost anything, once their credentials have long expired. The newest
/// row stays, so that no `seq` is used twice.
pub(crate) const RETIRE: &str = "DELETE FROM settlements WHERE seq IN (SELECT seq FROM settlements
    WHERE (payment = 'refused' OR payment = 'covered') AND expires_ms < ?1 AND delivery != 'delivered'
    AND seq < (SELECT max(seq) FROM settlements) LIMIT ?2)";

const INDEXED: Indexed = Indexed {
    table: "settlements",
    columns: &["id", "payer", "payee_org", "(CASE WHEN api_key_id IS NULL THEN signer END)"],
};

const BY_BILL: &str =
    "FROM settlements WHERE bill = ? AND payment != 'refused' AND payment != 'covered'";

/// The store in a database that has [`SCHEMA`].
pub struct Sql {
    pub db: Db,
    finder: Arc<Finder>,
    changes: Batcher<Change, bool>,
    /// Held while the sums are brought up to date.
    tallying: tokio::sync::Mutex<()>,
}

/// The ways to a claim's row.
struct Finder {
    index: Arc<Index>,
    recent: Recent,
}

/// Where the claims in flight are read from.
enum Recent {
    Here(Mutex<Open>),
    Shared(Shared),
}

impl Sql {
    /// On SQLite, nothing else may write to `db` from here on.
    pub async fn open(db: Db) -> Result<Self, StoreError> {
        let index = Index::open(&db, INDEXED).await?;
        let recent = if db.is_shared() {
            Recent::Shared(Shared::new(&db, index.clone()))
        } else {
            let mut open = Open::default();
            let rows =
                db.read_here(|db| db.all("SELECT * FROM settlements WHERE open", [], numbered))?;
            rows.into_iter().for_each(|(seq, claim)| open.put(seq, claim));
            Recent::Here(Mutex::new(open))
        };
        let finder = Arc::new(Finder { index, recent });
        let writing = finder.clone();
        Ok(Self {
            changes: Batcher::new(&db, move |db, changes| writing.clone().write(db, changes)),
            db,
            finder,
            tallying: Default::default(),
        })
    }
}

impl Finder {
    /// Batches run one at a time, so the copy of the open claims is up to date for each.
    async fn write(self: Arc<Self>, db: Db, changes: Vec<Change>) -> Result<Vec<bool>, StoreError> {
        let (mut missing, mut known, index) =
            (write::touched(&changes), Claims::new(), self.index.clone());
        if let Recent::Here(open) = &self.recent {
            let open = open.lock();
            known.extend(missing.iter().filter_map(|id| Some((*id, open.get(*id)?.clone()))));
            missing.retain(|id| !known.contains_key(id));
        }
        let apply = move |db: Conn<'_>| {
            let found = index.find(db, missing.iter().map(|id| &id.0[..]), numbered)?;
            known.extend(found.into_iter().map(|row| (row.1.id, row)));
            write::apply(db, &index, known, changes)
        };
        let (won, changed) = db.write_hot(apply).await?;
        if let Recent::Here(open) = &self.recent {
            let mut open = open.lock();
            changed.into_values().for_each(|(seq, claim)| open.put(seq, claim));
        }
        self.index.tend();
        Ok(won)
    }
}

#[async_trait]
impl Store for Sql {
    async fn write(&self, change: Change) -> Result<bool, StoreError> {
        self.changes.call(change).await
    }

    async fn get(&self, id: SettlementId) -> Result<Option<Claim>, StoreError> {
        let open = match &self.finder.recent {
            Recent::Shared(shared) => return shared.by_id.call(id).await,
            Recent::Here(open) => open.lock().get(id).map(|(_, claim)| claim.clone()),
        };
        let stored =
            || Ok(self.db.read_here(|db| self.finder.index.find(db, [&id.0[..]], claim))?.pop());
        open.map_or_else(stored, |claim| Ok(Some(claim)))
    }

    async fn key_holder(&self, signer: &str, key: [u8; 32]) -> Result<Option<Claim>, StoreError> {
        let sql = "SELECT * FROM settlements WHERE signer = ? AND idempotency_key = ? AND key_turn IS NOT NULL
            ORDER BY key_turn DESC LIMIT 1";
        self.db.one(sql, params![signer.to_owned(), key.to_vec()], claim).await
    }

    async fn bill_holder(&self, record: &str) -> Result<Option<Claim>, StoreError> {
        let (sql, record) = (format!("SELECT * {BY_BILL}"), record.to_owned());
        self.db.read(move |db| db.one(&sql, params![&record], claim)).await
    }

    async fn able_to_cover(&self, search: CoverSearch) -> Result<Vec<Claim>, StoreError> {
        let open = match &self.finder.recent {
            Recent::Shared(shared) => return shared.able_to_cover.call(search).await,
            Recent::Here(open) => open.lock(),
        };
        let able = open.of_signer(&search.new.signer).filter(|claim| search.matches(claim));
        Ok(able.take(CoverSearch::MAX_CLAIMS as usize).cloned().collect())
    }

    async fn open(&self, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
        match &self.finder.recent {
            Recent::Shared(_) => shared::open(&self.db, after, limit).await,
            Recent::Here(open) => {
                Ok(open.lock().after(after.as_ref()).take(limit as usize).cloned().collect())
            }
        }
    }

    async fn unpaid(&self, signer: &str, since_ms: i64) -> Result<Unpaid, StoreError> {
        let sql = "SELECT CAST(coalesce(sum(amount) FILTER (WHERE signer = ?), 0) AS BIGINT), CAST(coalesce(sum(amount), 0) AS BIGINT)
            FROM settlements INDEXED BY unpaid WHERE on_credit AND settled_ms IS NULL AND (open OR created_ms > ?)";
        let read =
            |row: Row<'_>| Ok(Unpaid { payer_micros: row.get(0)?, total_micros: row.get(1)? });
        Ok(self.db.one(sql, params![signer.to_owned(), since_ms], read).await?.unwrap_or_default())
    }

    async fn doubts(&self, page: Page) -> Result<Vec<(i64, Claim)>, StoreError> {
        let sql = "SELECT * FROM settlements INDEXED BY doubts WHERE (payment = 'owed'
            OR (payment = 'dispatched' AND delivery != 'leased') OR (delivery = 'delivered' AND settled_ms IS NULL))
            AND refunded < amount AND seq < ?1 ORDER BY seq DESC LIMIT ?2";
        self.db.page(sql, page, None, claim).await
    }

    async fn answer(&self, id: SettlementId, wall_ms: i64) -> Result<Option<Answer>, StoreError> {
        let sql = "SELECT answer FROM answers WHERE id = ? AND expires_ms > ?";
        let decode = |row: Row<'_>| {
            Answer::decode(&row.get::<Vec<u8>>(0)?[..]).map_err(|error| SqlError(error.to_string()))
        };
        self.db.scan(move |db| db.one(sql, params![&id, wall_ms], decode)).await
    }

    async fn forget_answers(&self, wall_ms: i64, limit: u32) -> Result<usize, StoreError> {
        let any = "SELECT 1 FROM answers WHERE expires_ms <= ? LIMIT 1";
        if self.db.one(any, params![wall_ms], |_| Ok(())).await?.is_none() {
            return Ok(0);
        }
        let sql = "DELETE FROM answers WHERE id IN (SELECT id FROM answers WHERE expires_ms <= ? LIMIT ?)";
        self.db.write(move |db| db.run(sql, params![wall_ms, limit])).await
    }
}
