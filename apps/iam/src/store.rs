//! What the app keeps.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{Principal, db::StoreError, ids, page::Page};
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub struct Org {
    pub id: String,
    pub name: String,
    /// Every key of this org is a SuperAdmin.
    pub super_admin: bool,
    pub suspended: bool,
    pub created_ms: i64,
}

impl Org {
    pub fn new(name: String, now_ms: i64) -> Self {
        Self {
            id: ids::new_id("org"),
            name,
            super_admin: false,
            suspended: false,
            created_ms: now_ms,
        }
    }
}

pub struct Key {
    pub id: String,
    pub org: String,
    pub name: String,
    pub sha256: [u8; 32],
    pub created_ms: i64,
    pub revoked_ms: Option<i64>,
    pub pay_only: bool,
    pub read_only: bool,
}

impl Key {
    pub fn new(org: &str, name: String, api_key: &str, now_ms: i64) -> Self {
        let id = ids::new_id("key");
        Self {
            id,
            org: org.to_owned(),
            name,
            sha256: hash(api_key),
            created_ms: now_ms,
            revoked_ms: None,
            pay_only: false,
            read_only: false,
        }
    }
}

/// Something that was done to an org. It is stored with the change that it describes.
pub struct Act {
    pub kind: String,
    pub org: String,
    /// The id of the key that did it.
    pub actor: String,
    pub detail: String,
    pub created_ms: i64,
}

/// What the operator changes of an org, and why.
pub struct OrgChange {
    pub id: String,
    pub name: Option<String>,
    pub suspended: Option<bool>,
    pub reason: String,
    pub actor: String,
    pub now_ms: i64,
}

impl OrgChange {
    /// One for each thing that it changes of `org`.
    pub fn acts(&self, org: &Org) -> Vec<Act> {
        let renamed = self.name.as_ref().filter(|name| **name != org.name);
        let renamed = renamed.map(|name| ("renamed", format!("from {} to {name}", org.name)));
        let switched = self.suspended.filter(|suspended| *suspended != org.suspended);
        let switched =
            switched.map(|it| (if it { "suspended" } else { "resumed" }, self.reason.clone()));
        let act = |(what, detail)| Act {
            kind: format!("iam.org.{what}"),
            org: org.id.clone(),
            actor: self.actor.clone(),
            detail,
            created_ms: self.now_ms,
        };
        renamed.into_iter().chain(switched).map(act).collect()
    }
}

pub fn new_api_key() -> String {
    ids::new_secret("fbx_")
}

/// A key is 256 random bits, so a fast hash is as safe as a slow one.
pub fn hash(api_key: &str) -> [u8; 32] {
    Sha256::digest(api_key).into()
}

pub enum Nonce {
    Fresh,
    Used,
    TooMany,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// False if it is the admin's, and another replica has just added that.
    async fn add_org(&self, org: Org, first_key: Key, act: Option<Act>)
    -> Result<bool, StoreError>;
    /// Returns the org as it now stands.
    async fn change_org(&self, change: OrgChange) -> Result<Option<Org>, StoreError>;
    async fn org(&self, id: &str) -> Result<Option<Org>, StoreError>;
    async fn admin_org(&self) -> Result<Option<Org>, StoreError>;
    /// With a `query`, those that have it as their id or in their name.
    async fn orgs(&self, query: Option<String>, page: Page) -> Result<Vec<(i64, Org)>, StoreError>;
    /// The id and the name of each of these orgs that exists.
    async fn names(&self, ids: Vec<String>) -> Result<Vec<(String, String)>, StoreError>;
    async fn suspended(&self) -> Result<Vec<String>, StoreError>;
    /// What has been done to one org, or to any.
    async fn acts(&self, org: Option<String>, page: Page) -> Result<Vec<(i64, Act)>, StoreError>;
    /// False if the key is known already, or its org has `max_live` unrevoked keys.
    async fn add_key(&self, key: Key, max_live: u32, act: Option<Act>) -> Result<bool, StoreError>;
    async fn revoke_key(
        &self,
        org: String,
        id: String,
        now_ms: i64,
    ) -> Result<Option<Key>, StoreError>;
    async fn keys(&self, org: String, page: Page) -> Result<Vec<(i64, Key)>, StoreError>;
    /// The name of the unrevoked key of `org` that has this id.
    async fn key_name(&self, org: String, id: String) -> Result<Option<String>, StoreError>;
    /// Adds a console session for the key with this hash, and ends its oldest past `max_per_key`.
    async fn add_session(
        &self,
        sha256: [u8; 32],
        key: [u8; 32],
        life_ms: Range<i64>,
        max_per_key: u32,
    ) -> Result<(), StoreError>;
    /// The hash of the key that a live session stands for.
    async fn session_key(
        &self,
        sha256: [u8; 32],
        now_ms: i64,
    ) -> Result<Option<[u8; 32]>, StoreError>;
    async fn remove_session(&self, sha256: [u8; 32]) -> Result<(), StoreError>;
    /// Adds a form, and forgets those from before `recent_ms`. If it is known, returns when it was
    /// added and whether it is done.
    async fn begin_form(
        &self,
        digest: Vec<u8>,
        recent_ms: Range<i64>,
    ) -> Result<Option<(i64, bool)>, StoreError>;
    /// A form that is not done is forgotten.
    async fn end_form(&self, digest: Vec<u8>, is_done: bool) -> Result<(), StoreError>;
    /// The seed of the key for wallets' tokens, which becomes `fresh` if there is none yet.
    async fn token_seed(&self, fresh: [u8; 32]) -> Result<[u8; 32], StoreError>;
    /// Remembers a sign-in's nonce until `expires_ms`, among at most `max_kept`.
    async fn spend_nonce(
        &self,
        nonce: [u8; 32],
        now_ms: i64,
        expires_ms: i64,
        max_kept: u32,
    ) -> Result<Nonce, StoreError>;
    /// The holder of an unrevoked key.
    async fn principal(&self, sha256: [u8; 32]) -> Result<Option<Principal>, StoreError>;
}
