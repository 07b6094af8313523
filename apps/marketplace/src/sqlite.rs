//! The store on SQLite.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    db::{Db, Memo, Schema, Sql, StoreError},
    page::Page,
};
use farebox_plane::SearchRequest;
use rusqlite::{
    Connection, Row, ToSql, params, params_from_iter,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};

use crate::{
    listing::{Listing, Terms},
    store::{Added, Store},
};

pub const SCHEMA: Schema =
    Schema { app: "marketplace", migrations: &[include_str!("../migrations/0001_listings.sql")] };

pub struct Sqlite(pub Db, pub Memo<Option<Arc<Listing>>>);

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

fn add(db: &Connection, new: &Listing, max_per_org: u32) -> rusqlite::Result<Added> {
    let tool = new.terms.tool.as_ref().map(|tool| &tool.name);
    let taken = "SELECT 1 FROM listings WHERE tool = ? AND (org != ? OR NOT deleted)";
    if db.one(taken, params![tool, new.org], |_| Ok(()))?.is_some() {
        return Ok(Added::NameTaken);
    }
    let sql = "INSERT INTO listings SELECT NULL, ?1, ?2, ?3, FALSE, ?4, ?4, ?5, ?6, ?7, ?8
               WHERE (SELECT count(*) FROM listings WHERE org = ?2 AND NOT deleted) < ?9";
    let Listing { id, org, version, created_ms, terms, .. } = new;
    let (kind, words) = (terms.kind.as_str(), new.words());
    let values = params![id, org, version, created_ms, terms, kind, tool, words, max_per_org];
    Ok(if db.run(sql, values)? == 1 { Added::Listing } else { Added::TooMany })
}

fn search(db: &Connection, search: SearchRequest) -> rusqlite::Result<(Vec<Listing>, u32)> {
    let SearchRequest { words, kind, limit, offset } = search;
    let matching =
        "FROM listings INDEXED BY catalogue WHERE words IS NOT NULL AND kind = coalesce(?, kind)"
            .to_owned()
            + &" AND instr(words, ?)".repeat(words.len());
    let values = || params_from_iter([kind.as_ref()].into_iter().chain(words.iter().map(Some)));
    let total = db.query_row(&format!("SELECT count(*) {matching}"), values(), |row| row.get(0))?;
    let mut page =
        db.prepare(&format!("SELECT * {matching} ORDER BY seq LIMIT {limit} OFFSET {offset}"))?;
    Ok((page.query_map(values(), listing)?.collect::<Result<_, _>>()?, total))
}

#[async_trait]
impl Store for Sqlite {
    async fn add(&self, new: Listing, max_per_org: u32) -> Result<Added, StoreError> {
        self.0.write(move |db| add(db, &new, max_per_org)).await
    }

    async fn replace(&self, new: Listing) -> Result<bool, StoreError> {
        let sql = "UPDATE listings SET version = ?2, deleted = ?3, updated_ms = ?4, terms = ?5, words = ?6
                   WHERE id = ?1 AND version = ?2 - 1";
        let replace = move |db: &Connection| {
            db.run(
                sql,
                params![new.id, new.version, new.deleted, new.updated_ms, new.terms, new.words()],
            )
        };
        Ok(self.0.write(replace).await? == 1)
    }

    async fn tool(&self, name: &str) -> Result<Option<Listing>, StoreError> {
        let sql = "SELECT * FROM listings WHERE tool = ? ORDER BY seq DESC";
        self.0.read(|db| db.one(sql, [name], listing))
    }

    async fn tools(&self, org: String) -> Result<Vec<Listing>, StoreError> {
        let sql = "SELECT * FROM listings WHERE org = ? AND NOT deleted AND kind = 'tool'";
        self.0.scan(move |db| db.all(sql, [org], listing)).await
    }

    async fn search(&self, request: SearchRequest) -> Result<(Vec<Listing>, u32), StoreError> {
        self.0.scan(move |db| search(db, request)).await
    }

    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError> {
        self.0.read(|db| db.one("SELECT * FROM listings WHERE id = ?", [id], listing))
    }

    async fn for_sale(&self, id: &str) -> Result<Option<Arc<Listing>>, StoreError> {
        let lean = |row: &Row<'_>| {
            let mut listing = listing(row)?;
            listing.terms.tool.iter_mut().for_each(|tool| drop(tool.input_schema.take()));
            Ok(Arc::new(listing))
        };
        self.1.read(&self.0, id, |db| db.one("SELECT * FROM listings WHERE id = ?", [id], lean))
    }

    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError> {
        let sql = "SELECT * FROM listings WHERE org = ?3 AND NOT deleted AND seq < ?1 ORDER BY seq DESC LIMIT ?2";
        self.0.page(sql, page, Some(org), listing).await
    }
}
