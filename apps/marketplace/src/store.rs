//! What the app keeps.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{ApiError, db::StoreError, page::Page};
use farebox_plane::SearchRequest;

use crate::{listing::Listing, sites::Site};

/// How many live listings an org may have, and how many slugs it may ever use.
pub const MAX_PER_ORG: u32 = 20_000;

/// A listing to store. One of version 1 is new, and any other replaces the version before it.
pub struct Draft {
    pub listing: Listing,
    /// For a new tool: the names to try, in order.
    pub tool_names: Vec<String>,
    /// See [`crate::facets`].
    pub facets: String,
}

impl From<Listing> for Draft {
    fn from(listing: Listing) -> Self {
        Self { listing, tool_names: Vec::new(), facets: String::new() }
    }
}

/// A publisher's MCP server, and the name of its endpoint here. Its tools are the org's listings
/// that have its upstream.
#[derive(Clone)]
pub struct Server {
    pub name: String,
    pub org: String,
    pub upstream: String,
    pub title: String,
    pub instructions: Option<String>,
    /// Its endpoint lists private tools too.
    pub private: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    TooMany,
    /// A live listing has the tool's name, or another org once had it. Agents remember names, so
    /// one never passes to another publisher.
    NameTaken,
    /// The same, for a slug.
    SlugTaken,
    /// The version that it replaces is no longer the stored one.
    Raced,
}

impl From<Refused> for ApiError {
    fn from(why: Refused) -> Self {
        Self::conflict(match why {
            Refused::TooMany => {
                format!("an org can hold {MAX_PER_ORG} listings, and use as many slugs")
            }
            Refused::NameTaken => "name: another listing of this kind has it".into(),
            Refused::SlugTaken => "slug: another listing has it, or another org once had".into(),
            Refused::Raced => "the listing keeps changing; try again".into(),
        })
    }
}

/// The listings as they were stored, or the place of the first that could not be.
pub type Saved = Result<Vec<Listing>, (usize, Refused)>;

#[async_trait]
pub trait Store: Send + Sync {
    /// Stores all of the drafts or none. A trial stores none in any case.
    async fn save(&self, drafts: Vec<Draft>, is_trial: bool) -> Result<Saved, StoreError>;
    /// The id of the listing that has a slug, or that last had it.
    async fn by_slug(&self, slug: &str) -> Result<Option<String>, StoreError>;
    /// An org's live listings that have slugs.
    async fn with_slugs(&self, org: String) -> Result<Vec<Listing>, StoreError>;
    /// Finds deleted listings too.
    async fn get(&self, id: &str) -> Result<Option<Listing>, StoreError>;
    /// Like [`Store::get`], for each request to a listing. It leaves out a large schema.
    async fn for_sale(&self, id: &str) -> Result<Option<Arc<Listing>>, StoreError>;
    /// The newest listing with this unique name, deleted or not.
    async fn tool(&self, name: &str) -> Result<Option<Listing>, StoreError>;
    /// An org's live tools.
    async fn tools(&self, org: String) -> Result<Vec<Listing>, StoreError>;
    /// The id and the name of each of these listings that exists, and whether it is deleted.
    async fn names(&self, ids: Vec<String>) -> Result<Vec<(String, String, bool)>, StoreError>;
    /// The oldest live bundles, nodes and models.
    async fn metered(&self, limit: u32) -> Result<Vec<Listing>, StoreError>;
    /// A page of the public listings that match, and how many do. It leaves out those of the
    /// `hidden` orgs. The words have been through [`farebox_kit::words::fold`].
    async fn search(
        &self,
        search: SearchRequest,
        hidden: Vec<String>,
    ) -> Result<(Vec<Listing>, u32), StoreError>;
    /// Some of the public listings that have no facets yet.
    async fn without_facets(&self, limit: u32) -> Result<Vec<Listing>, StoreError>;
    /// Stores each listing's facets and its words, and passes over one that has facets by now.
    async fn add_facets(&self, facets: Vec<(String, Listing)>) -> Result<(), StoreError>;
    /// Stores a server, and gives the name of its endpoint. Unless it `is_named`, that is the one
    /// that it last had, if any.
    async fn put_server(
        &self,
        server: Server,
        is_named: bool,
    ) -> Result<Result<String, Refused>, StoreError>;
    async fn server(&self, name: &str) -> Result<Option<Server>, StoreError>;
    /// A server's newest tool of this name. It is a deleted one only if there is no other.
    async fn server_tool(&self, server: &str, name: &str) -> Result<Option<Listing>, StoreError>;
    /// A page of the tools that a server's endpoint lists, and how many there are.
    async fn server_tools(
        &self,
        server: String,
        limit: u32,
        offset: u32,
    ) -> Result<(Vec<Listing>, u32), StoreError>;
    /// The listing that has a host name.
    async fn site(&self, host: &str) -> Result<Option<String>, StoreError>;
    async fn put_site(&self, site: Site) -> Result<(), StoreError>;
    async fn remove_site(&self, host: String) -> Result<Option<Site>, StoreError>;
    async fn sites(&self, page: Page) -> Result<Vec<(i64, Site)>, StoreError>;
    async fn list(&self, org: String, page: Page) -> Result<Vec<(i64, Listing)>, StoreError>;
}
