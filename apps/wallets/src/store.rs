//! What the app keeps.

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};

#[derive(Clone)]
pub struct Wallet {
    pub id: String,
    pub org: String,
    /// In EIP-55 form, or in base58 for Solana.
    pub address: String,
    /// The org has proved that it holds the address's key.
    pub linked: bool,
    pub created_ms: i64,
}

#[derive(Clone)]
pub struct CrawlerKey {
    /// Its JWK thumbprint.
    pub id: String,
    pub org: String,
    pub public_key: [u8; 32],
    pub required_components: Vec<String>,
}

pub enum Added {
    Wallet(Wallet),
    LinkedElsewhere,
    TooMany,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Adds a wallet. If its org has the address already, that wallet gains the link, if any.
    async fn add(&self, wallet: Wallet, max_per_org: u32) -> Result<Added, StoreError>;
    async fn get(&self, id: &str) -> Result<Option<Wallet>, StoreError>;
    async fn linked_org(&self, address: &str) -> Result<Option<String>, StoreError>;
    /// The orgs that receive at an address.
    async fn orgs_at(&self, address: String) -> Result<Vec<String>, StoreError>;
    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Wallet)>, StoreError>;
    /// Adds a key, or changes what it requires. False if another org has it, or this one has too many.
    async fn add_crawler(&self, key: CrawlerKey, max_per_org: u32) -> Result<bool, StoreError>;
    /// The key with this id, or any one of the org with this id.
    async fn crawler(&self, key_or_org: &str) -> Result<Option<CrawlerKey>, StoreError>;
    async fn crawlers(&self, org: String, page: Page)
    -> Result<Vec<(i64, CrawlerKey)>, StoreError>;
    async fn remove_crawler(
        &self,
        org: String,
        id: String,
    ) -> Result<Option<CrawlerKey>, StoreError>;
    async fn remove(&self, org: String, id: String) -> Result<Option<Wallet>, StoreError>;
}
