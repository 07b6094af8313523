//! The store in SQL, for either engine.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Db, Row, Schema, SqlResult, StoreError},
    migration, params,
};
use farebox_wire::SettlementId;

use crate::store::{Change, Kept, Owner, Payment, Store};

pub const SCHEMA: Schema = Schema::new("facilitator", &[migration!("0001_payments.sql")]);

/// From then on the chain alone refuses a repeat. The record of a token account that we paid for
/// stays: its digest is its id.
pub const RETIRE: &str =
    "DELETE FROM payments WHERE (network, id) IN (SELECT network, id FROM payments
    WHERE state != 'sent' AND updated_ms < $1 AND digest != id LIMIT $2)";

pub struct Sql(pub Db);

fn payment(row: Row<'_>) -> SqlResult<Payment> {
    Ok(Payment {
        id: SettlementId(row.get("id")?),
        digest: row.get("digest")?,
        state: row.get("state")?,
        transaction: row.get("tx_hash")?,
        reason: row.get("reason")?,
    })
}

fn write(db: Conn<'_>, owner: &Owner, change: &Change) -> SqlResult<bool> {
    let Owner { network, run, now_ms, until_ms } = owner;
    let ids: Vec<_> =
        change.payments.iter().filter(|_| change.fresh).map(|p| params![network, &p.id]).collect();
    if !db
        .each("SELECT 1 FROM payments WHERE network = $1 AND id = $2", &ids, |_| Ok(()))?
        .is_empty()
    {
        return Ok(false);
    }
    let flights = match &change.flight {
        Some((name, Some(body))) => {
            let sql = match change.fresh {
                true => "INSERT INTO flights VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
                false => {
                    "UPDATE flights SET body = $3, owned_until_ms = $5 WHERE network = $1 AND name = $2 AND owner = $4"
                }
            };
            db.run(sql, params![network, name, body, run, *until_ms])?
        }
        Some((name, None)) => db.run(
            "DELETE FROM flights WHERE network = $1 AND name = $2 AND owner = $3",
            params![network, name, run],
        )?,
        None => 1,
    };
    if flights == 0 {
        return Ok(false);
    }
    let sql = "INSERT INTO payments VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (network, id) DO UPDATE SET digest = excluded.digest,
        state = excluded.state, tx_hash = excluded.tx_hash, reason = excluded.reason, updated_ms = excluded.updated_ms";
    let rows = change.payments.iter().map(|p| {
        params![network, &p.id, &p.digest, p.state, &p.transaction, p.reason.as_ref(), *now_ms]
    });
    db.defer(sql, rows)?;
    let forgotten = change.forget.iter().map(|id| params![network, id]);
    db.defer("DELETE FROM payments WHERE network = $1 AND id = $2", forgotten).map(|()| true)
}

#[async_trait]
impl Store for Sql {
    async fn write(&self, owner: Owner, change: Change) -> Result<bool, StoreError> {
        self.0.write([owner.network.clone()], move |db| write(db, &owner, &change)).await
    }

    async fn payment(
        &self,
        network: &str,
        id: SettlementId,
    ) -> Result<Option<Payment>, StoreError> {
        let sql = "SELECT * FROM payments WHERE network = $1 AND id = $2";
        self.0.one(sql, params![network.to_owned(), id.0.to_vec()], payment).await
    }

    async fn flights(&self, network: &str) -> Result<Vec<Kept>, StoreError> {
        let (sql, network) = (
            "SELECT name, owner, owned_until_ms FROM flights WHERE network = $1",
            network.to_owned(),
        );
        let read = |row: Row<'_>| {
            Ok(Kept { name: row.get(0)?, owner: row.get(1)?, owned_until_ms: row.get(2)? })
        };
        self.0.read(move |db| db.all(sql, params![&network], read)).await
    }

    async fn own(
        &self,
        owner: Owner,
        flights: Vec<Kept>,
    ) -> Result<Vec<(String, String)>, StoreError> {
        let sql = "UPDATE flights SET owner = $1, owned_until_ms = $2 WHERE network = $3 AND name = $4 AND owner = $5 RETURNING name, body";
        let network = owner.network.clone();
        let own = move |db: Conn<'_>| {
            let sets: Vec<_> = flights
                .iter()
                .map(|kept| {
                    params![&owner.run, owner.until_ms, &owner.network, &kept.name, &kept.owner]
                })
                .collect();
            db.each(sql, &sets, |row| Ok((row.get(0)?, row.get(1)?)))
        };
        self.0.write([network], own).await
    }
}
