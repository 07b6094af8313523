//! What the app keeps.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{Principal, db::StoreError, ids, page::Page};
use sha2::{Digest, Sha256};

pub struct Org {
    pub id: String,
    pub name: String,
    /// Every key of this org is a SuperAdmin.
    pub super_admin: bool,
    pub created_ms: i64,
}

impl Org {
    pub fn new(name: String, now_ms: i64) -> Self {
        Self { id: ids::new_id("org"), name, super_admin: false, created_ms: now_ms }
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
        }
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
    async fn add_org(&self, org: Org, first_key: Key) -> Result<bool, StoreError>;
    async fn org(&self, id: &str) -> Result<Option<Org>, StoreError>;
    async fn admin_org(&self) -> Result<Option<Org>, StoreError>;
    async fn orgs(&self, page: Page) -> Result<Vec<(i64, Org)>, StoreError>;
    /// False if the key is known already, or its org has `max_live` unrevoked keys.
    async fn add_key(&self, key: Key, max_live: u32) -> Result<bool, StoreError>;
    async fn revoke_key(
        &self,
        org: String,
        id: String,
        now_ms: i64,
    ) -> Result<Option<Key>, StoreError>;
    async fn keys(&self, org: String, page: Page) -> Result<Vec<(i64, Key)>, StoreError>;
    /// Whether `org` has an unrevoked key with this id.
    async fn has_key(&self, org: String, id: String) -> Result<bool, StoreError>;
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
