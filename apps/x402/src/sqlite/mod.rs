//! The store on SQLite.

mod open;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Index, Indexed, Schema, Sql, StoreError},
    page::Page,
};
use farebox_plane::rail::Answer;
use farebox_wire::{SettlementId, Usd};
use parking_lot::Mutex;
use prost::Message;
use rusqlite::{Connection, Row, params, types::FromSqlError};

use self::open::Open;
use crate::{
    claim::{Claim, Frozen},
    state::{Delivery, Progress},
    store::{Change, Role, Store, Unpaid},
};

/// The rail's database.
pub const SCHEMA: Schema =
    Schema { app: "x402", migrations: &[include_str!("../../migrations/0001_settlements.sql")] };

const INDEXED: Indexed = Indexed { table: "settlements", columns: &["id", "payer", "payee_org"] };

/// The store in a database that has [`SCHEMA`].
pub struct Sqlite(pub Db, Arc<Finder>);

/// The ways to a claim's row.
struct Finder {
    index: Arc<Index>,
    open: Mutex<Open>,
}

impl Sqlite {
    /// Nothing else may write to `db` from here on.
    pub async fn open(db: Db) -> Result<Self, StoreError> {
        let (index, mut open) = (Index::open(&db, INDEXED).await?, Open::default());
        let rows = db.read(|db| db.all("SELECT * FROM settlements WHERE open", [], numbered))?;
        rows.into_iter().for_each(|(seq, claim)| open.insert(seq, claim));
        Ok(Self(db, Arc::new(Finder { index, open: Mutex::new(open) })))
    }
}

impl Finder {
    fn row(&self, db: &Connection, id: SettlementId) -> rusqlite::Result<Option<(i64, Claim)>> {
        let sql = "SELECT * FROM settlements WHERE seq = ? AND id = ?";
        self.index.find(&id.0, |seq| db.one(sql, params![seq, id.0], numbered))
    }
}

fn numbered(row: &Row<'_>) -> rusqlite::Result<(i64, Claim)> {
    Ok((row.get(0)?, claim(row)?))
}

/// Reads `SELECT *` by position, which costs less than by name.
fn claim(row: &Row<'_>) -> rusqlite::Result<Claim> {
    let frozen = Frozen {
        id: SettlementId(row.get(1)?),
        credential: row.get(2)?,
        fingerprint: row.get(3)?,
        signer: row.get(4)?,
        nonce: row.get(5)?,
        payer: row.get(6)?,
        api_key_id: row.get(7)?,
        payee: row.get(8)?,
        payee_org: row.get(9)?,
        amount: Usd::from_micros(row.get(10)?),
        network: row.get(11)?,
        backend: row.get(12)?,
        listing: row.get(13)?,
        resource: row.get(14)?,
        idempotency_key: row.get(15)?,
        key_turn: row.get(16)?,
        covered_by: row.get::<_, Option<_>>(17)?.map(SettlementId),
        created_ms: row.get(18)?,
        evidence: row.get(34)?,
    };
    Ok(Claim {
        frozen: frozen.into(),
        progress: Progress {
            version: row.get(19)?,
            payment: row.get(20)?,
            delivery: row.get(21)?,
            attempts: row.get(22)?,
            holder: row.get(23)?,
            lease_until_ms: row.get(24)?,
            refund_at_ms: row.get(25)?,
            settled_ms: row.get(26)?,
            tx_hash: row.get(27)?,
            reason: row.get(28)?,
            call: row.get(29)?,
            served_key: row.get(30)?,
            on_credit: row.get(31)?,
            response: row.get(32)?,
        },
    })
}

fn insert(db: &Connection, c: &Claim) -> rusqlite::Result<bool> {
    let sql = "INSERT INTO settlements VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,
               ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
    let p = &c.progress;
    #[rustfmt::skip]
    let values = params![
        c.id.0, c.credential, c.fingerprint, c.signer, c.nonce, c.payer, c.api_key_id, c.payee,
        c.payee_org, c.amount.micros(), c.network, c.backend, c.listing, c.resource,
        c.idempotency_key, c.key_turn, c.covered_by.map(|id| id.0), c.created_ms,
        p.version, p.payment, p.delivery, p.attempts, p.holder, p.lease_until_ms, p.refund_at_ms,
        p.settled_ms, p.tx_hash, p.reason, p.call, p.served_key, p.on_credit, p.response,
        p.is_open(), c.evidence,
    ];
    Ok(db.run(sql, values)? == 1)
}

fn update(db: &Connection, seq: i64, p: &Progress) -> rusqlite::Result<bool> {
    let sql = "UPDATE settlements SET version = ?2, payment = ?3, delivery = ?4, attempts = ?5, holder = ?6,
               lease_until_ms = ?7, refund_at_ms = ?8, settled_ms = ?9, tx_hash = ?10, reason = ?11,
               call = ?12, served_key = ?13, on_credit = ?14, response = ?15, open = ?16,
               evidence = CASE WHEN ?16 THEN evidence END
               WHERE seq = ?1 AND version = ?2 - 1";
    #[rustfmt::skip]
    let values = params![
        seq, p.version, p.payment, p.delivery, p.attempts, p.holder, p.lease_until_ms,
        p.refund_at_ms, p.settled_ms, p.tx_hash, p.reason, p.call, p.served_key, p.on_credit,
        p.response, p.is_open(),
    ];
    Ok(db.run(sql, values)? == 1)
}

/// What a write that has won its race does to the copy of the open claims.
type Written = ([Option<(i64, Claim)>; 2], Option<(SettlementId, Progress)>);

fn write(db: &Connection, finder: &Finder, change: Change) -> rusqlite::Result<Option<Written>> {
    let mut inserted = None;
    if let Some(claim) = change.insert {
        if finder.row(db, claim.id)?.is_some() || !insert(db, &claim)? {
            return Ok(None);
        }
        let (seq, payer) = (db.last_insert_rowid(), claim.payer.as_ref().map(String::as_bytes));
        finder.index.add(seq, &[Some(&claim.id.0), payer, Some(claim.payee_org.as_bytes())])?;
        inserted = Some((seq, claim));
    }
    let mut reopened = None;
    if let Some((id, progress)) = &change.update {
        let open = finder.open.lock().get(*id).map(|(seq, _)| *seq);
        if open.is_none() {
            reopened = finder.row(db, *id)?;
        }
        let seq = open.or(reopened.as_ref().map(|(seq, _)| *seq));
        if !seq.map_or(Ok(false), |seq| update(db, seq, progress))? {
            inserted
                .map(|(seq, _)| db.run("DELETE FROM settlements WHERE seq = ?", [seq]))
                .transpose()?;
            return Ok(None);
        }
    }
    if let Some((id, answer, expires_ms)) = change.keep {
        let sql = "INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        db.run(sql, params![id.0, expires_ms, answer.encode_to_vec()])?;
    }
    let reopened = reopened
        .zip(change.update.as_ref())
        .map(|((seq, claim), (_, progress))| (seq, Claim { progress: progress.clone(), ..claim }));
    Ok(Some(([inserted, reopened], change.update)))
}

#[async_trait]
impl Store for Sqlite {
    async fn write(&self, change: Change) -> Result<bool, StoreError> {
        let (writing, finder) = (self.1.clone(), self.1.clone());
        let committed = move |written: Option<Written>| {
            let Some((rows, update)) = written else { return false };
            let mut open = finder.open.lock();
            rows.into_iter().flatten().for_each(|(seq, claim)| open.insert(seq, claim));
            update.into_iter().for_each(|(id, progress)| open.update(id, progress));
            true
        };
        let won = self.0.write_hot(move |db| write(db, &writing, change), committed).await;
        self.1.index.tend();
        won
    }

    async fn get(&self, id: SettlementId) -> Result<Option<Claim>, StoreError> {
        let open = self.1.open.lock().get(id).cloned();
        let row = open.map_or_else(|| self.0.read(|db| self.1.row(db, id)), |row| Ok(Some(row)))?;
        Ok(row.map(|(_, claim)| claim))
    }

    async fn key_holder(&self, signer: &str, key: [u8; 32]) -> Result<Option<Claim>, StoreError> {
        let sql = "SELECT * FROM settlements WHERE signer = ? AND idempotency_key = ? AND key_turn IS NOT NULL
                   ORDER BY key_turn DESC LIMIT 1";
        self.0.read(|db| db.one(sql, params![signer, key], claim))
    }

    async fn stalled(
        &self,
        signer: &str,
        fingerprint: [u8; 32],
        steady_ms: i64,
        limit: u32,
    ) -> Result<Vec<Claim>, StoreError> {
        let stalled = |claim: &&Claim| match claim.progress.delivery {
            Delivery::Delivered => false,
            Delivery::Leased => claim.progress.lease_until_ms <= steady_ms,
            _ => true,
        };
        let open = self.1.open.lock();
        Ok(open
            .of_request(signer, fingerprint)
            .filter(stalled)
            .take(limit as usize)
            .cloned()
            .collect())
    }

    async fn open(&self, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
        Ok(self.1.open.lock().after(after.as_ref()).take(limit as usize).cloned().collect())
    }

    async fn settled(
        &self,
        org: String,
        role: Role,
        page: Page,
    ) -> Result<Vec<(i64, Claim)>, StoreError> {
        let (column, sql) = match role {
            Role::Payer => (
                1,
                "SELECT * FROM settlements WHERE seq = ? AND payer = ? AND settled_ms IS NOT NULL",
            ),
            Role::Payee => (
                2,
                "SELECT * FROM settlements WHERE seq = ? AND payee_org = ? AND settled_ms IS NOT NULL",
            ),
        };
        self.1.index.page((column, org), sql, page, claim).await
    }

    async fn unpaid(&self, signer: &str, since_ms: i64) -> Result<Unpaid, StoreError> {
        let sql =
            "SELECT coalesce(sum(amount) FILTER (WHERE signer = ?), 0), coalesce(sum(amount), 0)
                   FROM settlements INDEXED BY unpaid
                   WHERE on_credit AND settled_ms IS NULL AND (open OR created_ms > ?)";
        let read =
            |row: &Row<'_>| Ok(Unpaid { payer_micros: row.get(0)?, total_micros: row.get(1)? });
        Ok(self.0.read(|db| db.one(sql, params![signer, since_ms], read))?.unwrap_or_default())
    }

    async fn doubts(&self, page: Page) -> Result<Vec<(i64, Claim)>, StoreError> {
        let sql = "SELECT * FROM settlements INDEXED BY doubts
                   WHERE (payment = 'owed' OR (payment = 'dispatched' AND delivery != 'leased')
                       OR (delivery = 'delivered' AND settled_ms IS NULL))
                   AND seq < ?1 ORDER BY seq DESC LIMIT ?2";
        self.0.page(sql, page, None, claim).await
    }

    async fn answer(&self, id: SettlementId, wall_ms: i64) -> Result<Option<Answer>, StoreError> {
        let sql = "SELECT answer FROM answers WHERE id = ? AND expires_ms > ?";
        let decode = |row: &Row<'_>| {
            Ok(Answer::decode(row.get_ref(0)?.as_blob()?).map_err(FromSqlError::other)?)
        };
        self.0.scan(move |db| db.one(sql, params![id.0, wall_ms], decode)).await
    }

    async fn forget_answers(&self, wall_ms: i64, limit: u32) -> Result<usize, StoreError> {
        let sql = "DELETE FROM answers WHERE rowid IN (SELECT rowid FROM answers WHERE expires_ms <= ? LIMIT ?)";
        self.0.write(move |db| db.run(sql, params![wall_ms, limit])).await
    }
}
