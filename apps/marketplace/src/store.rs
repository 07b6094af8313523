//! What the app keeps.

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};

use crate::listing::Listing;

#[async_trait]
pub trait Store: Send + Sync {
    /// False if the org has `max_per_org` listings already.
    async fn add(&self, listing: Listing, max_per_org: u32) -> Result<bool, StoreError>;
    /// Replaces the version before `listing.version`. False if that is no longer the stored one.
    async fn replace(&self, listing: Listing) -> Result<bool, StoreError>;
    /// Finds deleted listings too.
    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError>;
    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError>;
}
