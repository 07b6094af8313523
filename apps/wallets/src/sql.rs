//! The store in SQL, for either engine.

use async_trait::async_trait;
use farebox_kit::{
    db::{Conn, Db, Memo, Row, Schema, SqlResult, StoreError},
    migration,
    page::Page,
    params,
};

use crate::store::{Added, CrawlerKey, Store, Wallet};

pub const SCHEMA: Schema =
    Schema::new("wallets", &[migration!("0001_wallets.sql"), migration!("0002_crawlers.sql")])
        .with_memos();

pub struct Sql(pub Db, pub Memos);

#[derive(Default)]
pub struct Memos {
    wallets: Memo<Option<Wallet>>,
    links: Memo<Option<String>>,
    crawlers: Memo<Option<CrawlerKey>>,
}

fn wallet(row: Row<'_>) -> SqlResult<Wallet> {
    Ok(Wallet {
        id: row.get("id")?,
        org: row.get("org")?,
        address: row.get("address")?,
        linked: row.get("linked")?,
        created_ms: row.get("created_ms")?,
    })
}

fn crawler(row: Row<'_>) -> SqlResult<CrawlerKey> {
    Ok(CrawlerKey {
        id: row.get("id")?,
        org: row.get("org")?,
        public_key: row.get("public_key")?,
        required_components: row.json("required_components")?,
    })
}

fn linked_org(db: Conn<'_>, address: &str) -> SqlResult<Option<String>> {
    db.one("SELECT org FROM wallets WHERE address = $1 AND linked", params![address], |row| {
        row.get(0)
    })
}

#[async_trait]
impl Store for Sql {
    async fn add(&self, new: Wallet, max_per_org: u32) -> Result<Added, StoreError> {
        let sql =
            "INSERT INTO wallets (id, org, address, linked, created_ms) SELECT $1, $2, $3, $4, $5
                   WHERE (SELECT count(*) FROM wallets WHERE org = $2 AND address != $3) < $6
                   ON CONFLICT (org, address) DO UPDATE SET linked = wallets.linked OR $4 RETURNING *";
        let subjects = [new.org.clone(), new.address.clone()];
        let add = move |db: Conn<'_>| {
            if new.linked && linked_org(db, &new.address)?.is_some_and(|org| org != new.org) {
                return Ok(Added::LinkedElsewhere);
            }
            let values =
                params![new.id, new.org, new.address, new.linked, new.created_ms, max_per_org];
            Ok(db.one(sql, values, wallet)?.map_or(Added::TooMany, Added::Wallet))
        };
        self.0.write(subjects, add).await
    }

    async fn get(&self, id: &str) -> Result<Option<Wallet>, StoreError> {
        self.1
            .wallets
            .read(&self.0, id, |db, id| {
                db.one("SELECT * FROM wallets WHERE id = $1", params![id], wallet)
            })
            .await
    }

    async fn linked_org(&self, address: &str) -> Result<Option<String>, StoreError> {
        self.1.links.read(&self.0, address, |db, address| linked_org(db, address)).await
    }

    async fn orgs_at(&self, address: String) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT org FROM wallets WHERE address = $1";
        self.0.read(move |db| db.all(sql, params![address], |row| row.get(0))).await
    }

    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Wallet)>, StoreError> {
        let sql = "SELECT * FROM wallets WHERE org = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.0.page(sql, page, Some(org), wallet).await
    }

    async fn add_crawler(&self, key: CrawlerKey, max_per_org: u32) -> Result<bool, StoreError> {
        let sql = "INSERT INTO crawler_keys (id, org, public_key, required_components) SELECT $1, $2, $3, $4
        WHERE (SELECT count(*) FROM crawler_keys WHERE org = $2 AND id != $1) < $5
        ON CONFLICT (id) DO UPDATE SET required_components = $4 WHERE crawler_keys.org = $2";
        let required = serde_json::json!(key.required_components).to_string();
        Ok(self
            .0
            .write([key.org.clone()], move |db| {
                db.run(sql, params![&key.id, &key.org, &key.public_key, required, max_per_org])
            })
            .await?
            == 1)
    }

    async fn crawler(&self, key_or_org: &str) -> Result<Option<CrawlerKey>, StoreError> {
        const SQL: &str = "SELECT * FROM crawler_keys WHERE id = $1 OR org = $1 LIMIT 1";
        self.1.crawlers.read(&self.0, key_or_org, |db, id| db.one(SQL, params![id], crawler)).await
    }

    async fn crawlers(
        &self,
        org: String,
        page: Page,
    ) -> Result<Vec<(i64, CrawlerKey)>, StoreError> {
        let sql =
            "SELECT * FROM crawler_keys WHERE org = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.0.page(sql, page, Some(org), crawler).await
    }

    async fn remove_crawler(
        &self,
        org: String,
        id: String,
    ) -> Result<Option<CrawlerKey>, StoreError> {
        let sql = "DELETE FROM crawler_keys WHERE id = $1 AND org = $2 RETURNING *";
        self.0.write([], move |db| db.one(sql, params![id, org], crawler)).await
    }

    async fn remove(&self, org: String, id: String) -> Result<Option<Wallet>, StoreError> {
        let sql = "DELETE FROM wallets WHERE id = $1 AND org = $2 RETURNING *";
        self.0.write([], move |db| db.one(sql, params![id, org], wallet)).await
    }
}
