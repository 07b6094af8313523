//! The store on SQLite.

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Schema, Sql, StoreError},
    page::Page,
};
use rusqlite::{
    Row, ToSql, params,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use crate::{
    listing::{Listing, Terms},
    store::Store,
};

pub const SCHEMA: Schema =
    Schema { app: "marketplace", migrations: &[include_str!("../migrations/0001_listings.sql")] };

pub struct Sqlite(pub Db);

impl ToSql for Terms {
    fn to_sql(&self, slot: Assign<'_>) -> rusqlite::Result<()> {
        serde_json::json!(self).to_string().to_sql(slot)
    }
}

impl FromSql for Terms {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)
    }
}

fn listing(row: &Row<'_>) -> rusqlite::Result<Listing> {
    Ok(Listing {
        id: row.get("id")?,
        org: row.get("org")?,
        version: row.get("version")?,
        deleted: row.get("deleted")?,
        created_ms: row.get("created_ms")?,
        updated_ms: row.get("updated_ms")?,
        terms: row.get("terms")?,
    })
}

#[async_trait]
impl Store for Sqlite {
    async fn add(&self, new: Listing, max_per_org: u32) -> Result<bool, StoreError> {
        let sql = "INSERT INTO listings (id, org, version, deleted, created_ms, updated_ms, terms)
                   SELECT ?1, ?2, ?3, FALSE, ?4, ?4, ?5
                   WHERE (SELECT count(*) FROM listings WHERE org = ?2 AND NOT deleted) < ?6";
        let Listing { id, org, version, created_ms, terms, .. } = new;
        Ok(self
            .0
            .write(move |db| db.run(sql, params![id, org, version, created_ms, terms, max_per_org]))
            .await?
            == 1)
    }

    async fn replace(&self, new: Listing) -> Result<bool, StoreError> {
        let sql = "UPDATE listings SET version = ?2, deleted = ?3, updated_ms = ?4, terms = ?5
                   WHERE id = ?1 AND version = ?2 - 1";
        let Listing { id, version, deleted, updated_ms, terms, .. } = new;
        Ok(self
            .0
            .write(move |db| db.run(sql, params![id, version, deleted, updated_ms, terms]))
            .await?
            == 1)
    }

    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError> {
        self.0.read(|db| db.one("SELECT * FROM listings WHERE id = ?", [id], listing))
    }

    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError> {
        let sql = "SELECT * FROM listings WHERE org = ?3 AND NOT deleted AND seq < ?1 ORDER BY seq DESC LIMIT ?2";
        self.0.page(sql, page, Some(org), listing).await
    }
}
