//! The keys, the spent nonces and the intents of signed quotes.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, StoreError},
    params,
};
use farebox_wire::SettlementId;

use super::Sql;
use crate::store::Quotes;

/// Older keys are deleted, so rotating more often than this within the window ends them early.
const MAX_KEYS: u32 = 8;

#[async_trait]
impl Quotes for Sql {
    async fn keys(&self) -> Result<Vec<([u8; 32], i64)>, StoreError> {
        let sql = "SELECT seed, created_ms FROM quote_keys ORDER BY seq DESC";
        self.db.read(|db| db.all(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))).await
    }

    async fn add_key(
        &self,
        seed: [u8; 32],
        now_ms: i64,
        only_first: bool,
    ) -> Result<(), StoreError> {
        let add = move |db: Conn<'_>| {
            let sql = "INSERT INTO quote_keys (seed, created_ms) SELECT $1, $2 WHERE NOT ($3 AND EXISTS (SELECT 1 FROM quote_keys))";
            db.run(sql, params![&seed, now_ms, only_first])?;
            db.run("DELETE FROM quote_keys WHERE seq NOT IN (SELECT seq FROM quote_keys ORDER BY seq DESC LIMIT $1)", params![MAX_KEYS])
        };
        self.db.write(["quote keys".into()], add).await.map(drop)
    }

    async fn receipt_key(&self, first_seed: [u8; 32]) -> Result<[u8; 32], StoreError> {
        let find = move |db: Conn<'_>| {
            db.run(
                "INSERT INTO receipt_key VALUES (1, $1) ON CONFLICT DO NOTHING",
                params![&first_seed],
            )?;
            db.one("SELECT seed FROM receipt_key", [], |row| row.get(0))
        };
        Ok(self.db.write(["quote keys".into()], find).await?.unwrap_or(first_seed))
    }

    async fn is_spent(&self, quote: [u8; 32]) -> Result<bool, StoreError> {
        Ok(self
            .db
            .one("SELECT 1 FROM settlements WHERE quote = $1", params![quote.to_vec()], |_| Ok(()))
            .await?
            .is_some())
    }

    async fn add_intent(
        &self,
        id: String,
        settlement: SettlementId,
        expires_ms: i64,
    ) -> Result<(), StoreError> {
        self.db
            .write([], move |db| {
                db.run(
                    "INSERT INTO intents VALUES ($1, $2, $3)",
                    params![id, &settlement, expires_ms],
                )
                .map(drop)
            })
            .await
    }

    async fn expired_intents(
        &self,
        now_ms: i64,
        limit: u32,
    ) -> Result<Vec<(String, SettlementId)>, StoreError> {
        let sql = "SELECT id, settlement FROM intents WHERE expires_ms <= $1 ORDER BY expires_ms DESC LIMIT $2";
        self.db
            .read(move |db| {
                db.all(sql, params![now_ms, limit], |row| {
                    Ok((row.get(0)?, SettlementId(row.get(1)?)))
                })
            })
            .await
    }

    async fn forget_intent(&self, id: String) -> Result<(), StoreError> {
        self.db
            .write([], move |db| db.run("DELETE FROM intents WHERE id = $1", params![id]).map(drop))
            .await
    }
}
