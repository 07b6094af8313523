//! What the app keeps.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};
use farebox_plane::SearchRequest;

use crate::{listing::Listing, sites::Site};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Added {
    Listing,
    TooMany,
    /// A live listing has the tool's name, or another org once had it. Agents remember names, so
    /// one never passes to another publisher.
    NameTaken,
}

#[async_trait]
pub trait Store: Send + Sync {
    async fn add(&self, listing: Listing, max_per_org: u32) -> Result<Added, StoreError>;
    /// Replaces the version before `listing.version`. False if that is no longer the stored one.
    async fn replace(&self, listing: Listing) -> Result<bool, StoreError>;
    /// Finds deleted listings too.
    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError>;
    /// Like [`Store::get`], for each request to a listing. It leaves out a tool's schema.
    async fn for_sale(&self, id: &str) -> Result<Option<Arc<Listing>>, StoreError>;
    /// The newest listing with this unique name, deleted or not.
    async fn tool(&self, name: &str) -> Result<Option<Listing>, StoreError>;
    /// An org's live tools.
    async fn tools(&self, org: String) -> Result<Vec<Listing>, StoreError>;
    /// The id and the name of each of these listings that exists.
    async fn names(&self, ids: Vec<String>) -> Result<Vec<(String, String)>, StoreError>;
    /// The oldest live bundles, nodes and models.
    async fn metered(&self, limit: u32) -> Result<Vec<Listing>, StoreError>;
    /// A page of the public listings that match, and how many do. The words are in lower case.
    async fn search(&self, search: SearchRequest) -> Result<(Vec<Listing>, u32), StoreError>;
    /// The listing that has a host name.
    async fn site(&self, host: &str) -> Result<Option<String>, StoreError>;
    async fn put_site(&self, site: Site) -> Result<(), StoreError>;
    async fn remove_site(&self, host: String) -> Result<Option<Site>, StoreError>;
    async fn sites(&self, page: Page) -> Result<Vec<(i64, Site)>, StoreError>;
    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError>;
}
