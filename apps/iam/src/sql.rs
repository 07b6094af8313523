//! The store in SQL, for either engine.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{
    Principal,
    db::{Conn, Db, Memo, Row, Schema, SqlResult, StoreError},
    migration,
    page::Page,
    params,
};

use crate::store::{Key, Nonce, Org, Store};

pub const SCHEMA: Schema = Schema::new(
    "iam",
    &[migration!("0001_orgs.sql"), migration!("0002_sign_ins.sql"), migration!("0003_console.sql")],
)
.with_memos();

/// The admin's revoked keys stay, or an `admin.key` that still holds one would bring it back.
pub const RETIRE: &str =
    "DELETE FROM keys WHERE seq IN (SELECT keys.seq FROM keys JOIN orgs ON orgs.id = org
    WHERE revoked_ms < $1 AND NOT super_admin LIMIT $2)";

pub struct Sql(pub Db, pub Memo<Option<Principal>>);

fn org(row: Row<'_>) -> SqlResult<Org> {
    Ok(Org {
        id: row.get("id")?,
        name: row.get("name")?,
        super_admin: row.get("super_admin")?,
        created_ms: row.get("created_ms")?,
    })
}

fn key(row: Row<'_>) -> SqlResult<Key> {
    Ok(Key {
        id: row.get("id")?,
        org: row.get("org")?,
        name: row.get("name")?,
        sha256: row.get("sha256")?,
        created_ms: row.get("created_ms")?,
        revoked_ms: row.get("revoked_ms")?,
        pay_only: row.get("pay_only")?,
    })
}

fn insert_key(db: Conn<'_>, key: &Key, max_live: u32) -> SqlResult<bool> {
    let sql = "INSERT INTO keys (id, org, name, sha256, created_ms, pay_only) SELECT $1, $2, $3, $4, $5, $7
        WHERE (SELECT count(*) FROM keys WHERE org = $2 AND revoked_ms IS NULL) < $6
        ON CONFLICT (sha256) DO NOTHING";
    Ok(db.run(
        sql,
        params![&key.id, &key.org, &key.name, &key.sha256, key.created_ms, max_live, key.pay_only],
    )? == 1)
}

fn principal(db: Conn<'_>, sha256: &[u8; 32]) -> SqlResult<Option<Principal>> {
    let sql = "SELECT orgs.id, keys.id, super_admin AND NOT pay_only, pay_only FROM keys JOIN orgs ON orgs.id = keys.org
        WHERE sha256 = $1 AND revoked_ms IS NULL";
    db.one(sql, params![sha256], |row| {
        Ok(Principal {
            org: row.get(0)?,
            key_id: row.get(1)?,
            super_admin: row.get(2)?,
            pay_only: row.get(3)?,
            ..Principal::default()
        })
    })
}

#[async_trait]
impl Store for Sql {
    async fn add_org(&self, org: Org, first_key: Key) -> Result<bool, StoreError> {
        let sql = "INSERT INTO orgs (id, name, super_admin, created_ms) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let add = move |db: Conn<'_>| {
            Ok(db.run(sql, params![org.id, org.name, org.super_admin, org.created_ms])? == 1
                && insert_key(db, &first_key, 1)?)
        };
        self.0.write([], add).await
    }

    async fn org(&self, id: &str) -> Result<Option<Org>, StoreError> {
        self.0.one("SELECT * FROM orgs WHERE id = $1", params![id.to_owned()], org).await
    }

    async fn admin_org(&self) -> Result<Option<Org>, StoreError> {
        self.0.one("SELECT * FROM orgs WHERE super_admin", [], org).await
    }

    async fn orgs(&self, page: Page) -> Result<Vec<(i64, Org)>, StoreError> {
        self.0
            .page("SELECT * FROM orgs WHERE seq < $1 ORDER BY seq DESC LIMIT $2", page, None, org)
            .await
    }

    async fn add_key(&self, key: Key, max_live: u32) -> Result<bool, StoreError> {
        self.0.write([key.org.clone()], move |db| insert_key(db, &key, max_live)).await
    }

    async fn revoke_key(
        &self,
        org: String,
        id: String,
        now_ms: i64,
    ) -> Result<Option<Key>, StoreError> {
        let sql = "UPDATE keys SET revoked_ms = coalesce(revoked_ms, $1) WHERE id = $2 AND org = $3 RETURNING *";
        self.0.write([], move |db| db.one(sql, params![now_ms, id, org], key)).await
    }

    async fn keys(&self, org: String, page: Page) -> Result<Vec<(i64, Key)>, StoreError> {
        let sql = "SELECT * FROM keys WHERE org = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.0.page(sql, page, Some(org), key).await
    }

    async fn has_key(&self, org: String, id: String) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM keys WHERE id = $1 AND org = $2 AND revoked_ms IS NULL";
        Ok(self.0.one(sql, params![id, org], |_| Ok(())).await?.is_some())
    }

    async fn add_session(
        &self,
        sha256: [u8; 32],
        key: [u8; 32],
        life_ms: Range<i64>,
        max_per_key: u32,
    ) -> Result<(), StoreError> {
        let add = move |db: Conn<'_>| {
            db.run("DELETE FROM sessions WHERE expires_ms < $1", params![life_ms.start])?;
            db.run(
                "INSERT INTO sessions (sha256, key_sha256, expires_ms) VALUES ($1, $2, $3)",
                params![&sha256, &key, life_ms.end],
            )?;
            let sql = "DELETE FROM sessions WHERE key_sha256 = $1 AND seq NOT IN (SELECT seq FROM sessions WHERE key_sha256 = $1 ORDER BY seq DESC LIMIT $2)";
            db.run(sql, params![&key, max_per_key]).map(drop)
        };
        self.0.write(["sessions".into()], add).await
    }

    async fn session_key(
        &self,
        sha256: [u8; 32],
        now_ms: i64,
    ) -> Result<Option<[u8; 32]>, StoreError> {
        let sql = "SELECT key_sha256 FROM sessions WHERE sha256 = $1 AND expires_ms > $2";
        self.0.one(sql, params![sha256.to_vec(), now_ms], |row| row.get(0)).await
    }

    async fn remove_session(&self, sha256: [u8; 32]) -> Result<(), StoreError> {
        self.0
            .write([], move |db| {
                db.run("DELETE FROM sessions WHERE sha256 = $1", params![&sha256]).map(drop)
            })
            .await
    }

    async fn token_seed(&self, fresh: [u8; 32]) -> Result<[u8; 32], StoreError> {
        let choose = move |db: Conn<'_>| {
            db.run("INSERT INTO token_key VALUES (1, $1) ON CONFLICT DO NOTHING", params![&fresh])?;
            Ok(db.one("SELECT seed FROM token_key", [], |row| row.get(0))?.unwrap_or(fresh))
        };
        self.0.write([], choose).await
    }

    async fn spend_nonce(
        &self,
        nonce: [u8; 32],
        now_ms: i64,
        expires_ms: i64,
        max_kept: u32,
    ) -> Result<Nonce, StoreError> {
        let spend = move |db: Conn<'_>| {
            db.run("DELETE FROM sign_ins WHERE expires_ms < $1", params![now_ms])?;
            let full = "SELECT 1 WHERE (SELECT max(seq) FROM sign_ins) - (SELECT min(seq) FROM sign_ins) >= $1";
            if db.one(full, params![max_kept], |_| Ok(()))?.is_some() {
                return Ok(Nonce::TooMany);
            }
            let sql = "INSERT INTO sign_ins (nonce, expires_ms) SELECT $1, $2
                WHERE NOT EXISTS (SELECT 1 FROM sign_ins WHERE nonce = $1)";
            Ok(if db.run(sql, params![&nonce, expires_ms])? == 1 {
                Nonce::Fresh
            } else {
                Nonce::Used
            })
        };
        self.0.write_hot(spend).await
    }

    async fn principal(&self, sha256: [u8; 32]) -> Result<Option<Principal>, StoreError> {
        self.1.read(&self.0, &sha256, principal).await
    }
}
