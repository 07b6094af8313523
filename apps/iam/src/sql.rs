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

use crate::store::{Act, Key, Nonce, Org, OrgChange, Store};

pub const SCHEMA: Schema = Schema::new(
    "iam",
    &[
        migration!("0001_orgs.sql"),
        migration!("0002_sign_ins.sql"),
        migration!("0003_console.sql"),
        migration!("0004_operators.sql"),
    ],
)
.with_memos();

/// The admin's revoked keys stay, or an `admin.key` that still holds one would bring it back.
pub const RETIRE: &str =
    "DELETE FROM keys WHERE seq IN (SELECT keys.seq FROM keys JOIN orgs ON orgs.id = org
    WHERE revoked_ms < $1 AND NOT super_admin LIMIT $2)";

const ORG: &str = "SELECT * FROM orgs WHERE id = $1";

pub struct Sql {
    db: Db,
    principals: Memo<Option<Principal>>,
    orgs: Memo<Option<Org>>,
    suspended: Memo<Vec<String>>,
}

impl Sql {
    pub fn new(db: Db) -> Self {
        Self { db, principals: Memo::default(), orgs: Memo::default(), suspended: Memo::default() }
    }
}

fn act(row: Row<'_>) -> SqlResult<Act> {
    Ok(Act {
        kind: row.get("type")?,
        org: row.get("org")?,
        actor: row.get("actor")?,
        detail: row.get("detail")?,
        created_ms: row.get("created_ms")?,
    })
}

fn insert_acts(db: Conn<'_>, acts: &[Act]) -> SqlResult<()> {
    let sql = "INSERT INTO acts (type, org, actor, detail, created_ms) VALUES ($1, $2, $3, $4, $5)";
    db.defer(
        sql,
        acts.iter().map(|it| params![&it.kind, &it.org, &it.actor, &it.detail, it.created_ms]),
    )
}

fn org(row: Row<'_>) -> SqlResult<Org> {
    Ok(Org {
        id: row.get("id")?,
        name: row.get("name")?,
        super_admin: row.get("super_admin")?,
        suspended: row.get("suspended")?,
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
        read_only: row.get("read_only")?,
    })
}

fn insert_key(db: Conn<'_>, key: &Key, max_live: u32, act: Option<Act>) -> SqlResult<bool> {
    let sql = "INSERT INTO keys (id, org, name, sha256, created_ms, pay_only, read_only) SELECT $1, $2, $3, $4, $5, $7, $8
        WHERE (SELECT count(*) FROM keys WHERE org = $2 AND revoked_ms IS NULL) < $6
        ON CONFLICT (sha256) DO NOTHING";
    let Key { id, org, name, sha256, created_ms, pay_only, read_only, .. } = key;
    let values = params![id, org, name, sha256, *created_ms, max_live, *pay_only, *read_only];
    let is_added = db.run(sql, values)? == 1;
    insert_acts(db, act.filter(|_| is_added).as_slice()).map(|()| is_added)
}

fn principal(db: Conn<'_>, sha256: &[u8; 32]) -> SqlResult<Option<Principal>> {
    let sql = "SELECT orgs.id, keys.id, super_admin AND NOT pay_only, pay_only, read_only, suspended FROM keys JOIN orgs ON orgs.id = keys.org
        WHERE sha256 = $1 AND revoked_ms IS NULL";
    db.one(sql, params![sha256], |row| {
        Ok(Principal {
            org: row.get(0)?,
            key_id: row.get(1)?,
            super_admin: row.get(2)?,
            pay_only: row.get(3)?,
            read_only: row.get(4)?,
            suspended: row.get(5)?,
            ..Principal::default()
        })
    })
}

#[async_trait]
impl Store for Sql {
    async fn add_org(
        &self,
        org: Org,
        first_key: Key,
        act: Option<Act>,
    ) -> Result<bool, StoreError> {
        let sql = "INSERT INTO orgs (id, name, super_admin, created_ms) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        let add = move |db: Conn<'_>| {
            Ok(db.run(sql, params![org.id, org.name, org.super_admin, org.created_ms])? == 1
                && insert_key(db, &first_key, 1, act)?)
        };
        self.db.write([], add).await
    }

    async fn change_org(&self, change: OrgChange) -> Result<Option<Org>, StoreError> {
        let subjects = [change.id.clone()];
        let apply = move |db: Conn<'_>| {
            let Some(before) = db.one(ORG, params![&change.id], org)? else { return Ok(None) };
            insert_acts(db, &change.acts(&before))?;
            let sql = "UPDATE orgs SET name = coalesce($2, name), suspended = coalesce($3, suspended) WHERE id = $1 RETURNING *";
            db.one(sql, params![change.id, change.name, change.suspended], org)
        };
        self.db.write(subjects, apply).await
    }

    async fn org(&self, id: &str) -> Result<Option<Org>, StoreError> {
        self.orgs.read(&self.db, id, |db, id| db.one(ORG, params![id], org)).await
    }

    async fn admin_org(&self) -> Result<Option<Org>, StoreError> {
        self.db.one("SELECT * FROM orgs WHERE super_admin", [], org).await
    }

    async fn orgs(&self, query: Option<String>, page: Page) -> Result<Vec<(i64, Org)>, StoreError> {
        let position = self.db.either("instr", "strpos");
        let sql = format!(
            "SELECT * FROM orgs WHERE seq < $1 AND (id = $3 OR {position}(lower(name), lower($3)) > 0)
            ORDER BY seq DESC LIMIT $2"
        );
        self.db.page(sql, page, Some(query.unwrap_or_default()), org).await
    }

    async fn names(&self, mut ids: Vec<String>) -> Result<Vec<(String, String)>, StoreError> {
        ids.sort_unstable();
        ids.dedup();
        let sets: Vec<_> = ids.into_iter().map(|id| params![id]).collect();
        let name = |row: Row<'_>| Ok((row.get(0)?, row.get(1)?));
        self.db
            .scan(move |db| db.each("SELECT id, name FROM orgs WHERE id = $1", &sets, name))
            .await
    }

    async fn suspended(&self) -> Result<Vec<String>, StoreError> {
        const SQL: &str = "SELECT id FROM orgs WHERE suspended";
        self.suspended.read(&self.db, "", |db, _| db.all(SQL, [], |row| row.get(0))).await
    }

    async fn acts(&self, org: Option<String>, page: Page) -> Result<Vec<(i64, Act)>, StoreError> {
        let of_org = if org.is_some() { "org = $3 AND" } else { "" };
        let sql = format!("SELECT * FROM acts WHERE {of_org} seq < $1 ORDER BY seq DESC LIMIT $2");
        self.db.page(sql, page, org, act).await
    }

    async fn add_key(&self, key: Key, max_live: u32, act: Option<Act>) -> Result<bool, StoreError> {
        self.db.write([key.org.clone()], move |db| insert_key(db, &key, max_live, act)).await
    }

    async fn revoke_key(
        &self,
        org: String,
        id: String,
        now_ms: i64,
    ) -> Result<Option<Key>, StoreError> {
        let sql = "UPDATE keys SET revoked_ms = coalesce(revoked_ms, $1) WHERE id = $2 AND org = $3 RETURNING *";
        self.db.write([], move |db| db.one(sql, params![now_ms, id, org], key)).await
    }

    async fn keys(&self, org: String, page: Page) -> Result<Vec<(i64, Key)>, StoreError> {
        let sql = "SELECT * FROM keys WHERE org = $3 AND seq < $1 ORDER BY seq DESC LIMIT $2";
        self.db.page(sql, page, Some(org), key).await
    }

    async fn key_name(&self, org: String, id: String) -> Result<Option<String>, StoreError> {
        let sql = "SELECT name FROM keys WHERE id = $1 AND org = $2 AND revoked_ms IS NULL";
        self.db.one(sql, params![id, org], |row| row.get(0)).await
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
        self.db.write(["sessions".into()], add).await
    }

    async fn session_key(
        &self,
        sha256: [u8; 32],
        now_ms: i64,
    ) -> Result<Option<[u8; 32]>, StoreError> {
        let sql = "SELECT key_sha256 FROM sessions WHERE sha256 = $1 AND expires_ms > $2";
        self.db.one(sql, params![sha256.to_vec(), now_ms], |row| row.get(0)).await
    }

    async fn remove_session(&self, sha256: [u8; 32]) -> Result<(), StoreError> {
        self.db
            .write([], move |db| {
                db.run("DELETE FROM sessions WHERE sha256 = $1", params![&sha256]).map(drop)
            })
            .await
    }

    async fn begin_form(
        &self,
        digest: Vec<u8>,
        recent_ms: Range<i64>,
    ) -> Result<Option<(i64, bool)>, StoreError> {
        let begin = move |db: Conn<'_>| {
            db.run("DELETE FROM forms WHERE created_ms < $1", params![recent_ms.start])?;
            let sql = "SELECT created_ms, done FROM forms WHERE digest = $1";
            let known =
                db.one(sql, params![digest.clone()], |row| Ok((row.get(0)?, row.get(1)?)))?;
            // If another replica adds it first, this fails and runs again.
            if known.is_none() {
                db.run(
                    "INSERT INTO forms VALUES ($1, FALSE, $2)",
                    params![digest.clone(), recent_ms.end],
                )?;
            }
            Ok(known)
        };
        self.db.write_hot(begin).await
    }

    async fn end_form(&self, digest: Vec<u8>, is_done: bool) -> Result<(), StoreError> {
        let sql = match is_done {
            true => "UPDATE forms SET done = TRUE WHERE digest = $1",
            false => "DELETE FROM forms WHERE digest = $1",
        };
        self.db.write_hot(move |db| db.run(sql, params![digest.clone()]).map(drop)).await
    }

    async fn token_seed(&self, fresh: [u8; 32]) -> Result<[u8; 32], StoreError> {
        let choose = move |db: Conn<'_>| {
            db.run("INSERT INTO token_key VALUES (1, $1) ON CONFLICT DO NOTHING", params![&fresh])?;
            Ok(db.one("SELECT seed FROM token_key", [], |row| row.get(0))?.unwrap_or(fresh))
        };
        self.db.write([], choose).await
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
        self.db.write_hot(spend).await
    }

    async fn principal(&self, sha256: [u8; 32]) -> Result<Option<Principal>, StoreError> {
        self.principals.read(&self.db, &sha256, principal).await
    }
}
