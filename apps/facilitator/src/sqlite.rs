//! The store on SQLite.

use async_trait::async_trait;
use farebox_kit::db::{Db, Schema, Sql, StoreError};
use farebox_wire::SettlementId;
use rusqlite::{Connection, Row, params};

use crate::store::{Change, Payment, Store};

pub const SCHEMA: Schema =
    Schema { app: "facilitator", migrations: &[include_str!("../migrations/0001_payments.sql")] };

pub struct Sqlite(pub Db);

fn payment(row: &Row<'_>) -> rusqlite::Result<Payment> {
    Ok(Payment {
        id: SettlementId(row.get("id")?),
        digest: row.get("digest")?,
        state: row.get("state")?,
        transaction: row.get("tx_hash")?,
        reason: row.get("reason")?,
    })
}

fn write(db: &Connection, network: &str, change: Change, wall_ms: i64) -> rusqlite::Result<()> {
    for p in change.payments {
        let values = params![network, p.id.0, p.digest, p.state, p.transaction, p.reason, wall_ms];
        db.run("REPLACE INTO payments VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;
    }
    for id in change.forget {
        db.run("DELETE FROM payments WHERE network = ? AND id = ?", params![network, id.0])?;
    }
    match change.flight {
        Some((name, Some(body))) => {
            db.run("REPLACE INTO flights VALUES (?, ?, ?)", [network, &name, &body])
        }
        Some((name, None)) => {
            db.run("DELETE FROM flights WHERE network = ? AND name = ?", [network, &name])
        }
        None => Ok(0),
    }
    .map(drop)
}

#[async_trait]
impl Store for Sqlite {
    async fn write(&self, network: &str, change: Change, wall_ms: i64) -> Result<(), StoreError> {
        let network = network.to_owned();
        self.0.write(move |db| write(db, &network, change, wall_ms)).await
    }

    async fn payment(
        &self,
        network: &str,
        id: SettlementId,
    ) -> Result<Option<Payment>, StoreError> {
        let sql = "SELECT * FROM payments WHERE network = ? AND id = ?";
        self.0.read(|db| db.one(sql, params![network, id.0], payment))
    }

    async fn flights(&self, network: &str) -> Result<Vec<String>, StoreError> {
        self.0.read(|db| {
            db.all("SELECT body FROM flights WHERE network = ?", [network], |row| row.get(0))
        })
    }
}
