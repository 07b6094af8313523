//! The store on SQLite.

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Schema, Sql, StoreError},
    page::Page,
};
use farebox_plane::rail::Answer;
use farebox_wire::{SettlementId, Usd};
use prost::Message;
use rusqlite::{Connection, Row, params, types::FromSqlError};

use crate::{
    claim::Claim,
    state::Progress,
    store::{Change, Role, Store, Unpaid},
};

/// The rail's database.
pub const SCHEMA: Schema =
    Schema { app: "x402", migrations: &[include_str!("../migrations/0001_settlements.sql")] };

/// The store in a database that has [`SCHEMA`].
pub struct Sqlite(pub Db);

/// Reads `SELECT *` by position, which costs less than by name.
fn claim(row: &Row<'_>) -> rusqlite::Result<Claim> {
    Ok(Claim {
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

fn update(db: &Connection, id: SettlementId, p: &Progress) -> rusqlite::Result<bool> {
    let sql = "UPDATE settlements SET version = ?2, payment = ?3, delivery = ?4, attempts = ?5, holder = ?6,
               lease_until_ms = ?7, refund_at_ms = ?8, settled_ms = ?9, tx_hash = ?10, reason = ?11,
               call = ?12, served_key = ?13, on_credit = ?14, response = ?15, open = ?16,
               evidence = CASE WHEN ?16 THEN evidence END
               WHERE id = ?1 AND version = ?2 - 1";
    #[rustfmt::skip]
    let values = params![
        id.0, p.version, p.payment, p.delivery, p.attempts, p.holder, p.lease_until_ms,
        p.refund_at_ms, p.settled_ms, p.tx_hash, p.reason, p.call, p.served_key, p.on_credit,
        p.response, p.is_open(),
    ];
    Ok(db.run(sql, values)? == 1)
}

fn write(db: &Connection, change: Change) -> rusqlite::Result<bool> {
    if let Some(claim) = &change.insert
        && !insert(db, claim)?
    {
        return Ok(false);
    }
    if let Some((id, progress)) = &change.update
        && !update(db, *id, progress)?
    {
        if let Some(claim) = &change.insert {
            db.run("DELETE FROM settlements WHERE id = ?", [claim.id.0])?;
        }
        return Ok(false);
    }
    if let Some((id, answer, expires_ms)) = change.keep {
        let sql = "INSERT INTO answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING";
        db.run(sql, params![id.0, expires_ms, answer.encode_to_vec()])?;
    }
    Ok(true)
}

#[async_trait]
impl Store for Sqlite {
    async fn write(&self, change: Change) -> Result<bool, StoreError> {
        self.0.write(move |db| write(db, change)).await
    }

    async fn get(&self, id: SettlementId) -> Result<Option<Claim>, StoreError> {
        self.0.read(|db| db.one("SELECT * FROM settlements WHERE id = ?", [id.0], claim))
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
        let sql = "SELECT * FROM settlements WHERE open AND signer = ? AND fingerprint = ?
                   AND delivery != 'delivered' AND NOT (delivery = 'leased' AND lease_until_ms > ?)";
        self.0.read(|db| {
            let mut statement = db.prepare_cached(sql)?;
            statement
                .query_map(params![signer, fingerprint, steady_ms], claim)?
                .take(limit as usize)
                .collect()
        })
    }

    async fn open(&self, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError> {
        let sql = "SELECT * FROM settlements INDEXED BY open_claims WHERE open
                   AND (signer, fingerprint, seq) > (?1, ?2, coalesce((SELECT seq FROM settlements WHERE id = ?3), 0))
                   ORDER BY signer, fingerprint, seq LIMIT ?4";
        let (signer, fingerprint, id) =
            after.map(|c| (c.signer, c.fingerprint, c.id.0)).unwrap_or_default();
        self.0.scan(move |db| db.all(sql, params![signer, fingerprint, id, limit], claim)).await
    }

    async fn settled(
        &self,
        org: String,
        role: Role,
        page: Page,
    ) -> Result<Vec<(i64, Claim)>, StoreError> {
        let sql = match role {
            Role::Payer => {
                "SELECT * FROM settlements WHERE payer = ?3 AND seq < ?1 AND settled_ms IS NOT NULL
                 ORDER BY seq DESC LIMIT ?2"
            }
            Role::Payee => {
                "SELECT * FROM settlements WHERE payee_org = ?3 AND seq < ?1 AND settled_ms IS NOT NULL
                 ORDER BY seq DESC LIMIT ?2"
            }
        };
        self.0.page(sql, page, Some(org), claim).await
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
