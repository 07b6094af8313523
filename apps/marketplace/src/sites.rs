//! The operations under `/v1/marketplace/sites`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, Operation},
    outbound,
    page::PageQuery,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Catalogue;

const MAX_HOST_BYTES: usize = 253;

pub fn operations() -> Vec<Operation<Catalogue>> {
    const ALL: &str = "/v1/marketplace/sites";
    let all = [
        Operation::new(Method::POST, ALL, create)
            .command("marketplace sites create", "Serve a listing at a host name of its own"),
        Operation::new(Method::GET, ALL, list)
            .command("marketplace sites list", "List the host names that listings have"),
        Operation::new(Method::DELETE, "/v1/marketplace/sites/{host}", delete)
            .command("marketplace sites delete", "Take a host name back"),
    ];
    all.map(|operation| operation.access(Access::SuperAdmin)).into()
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"host": "blog.example.com", "listing": "lst_8f3a61c2d04b97e5a1f0"}))]
pub struct Site {
    /// A name that points at this server. Giving it again moves it.
    pub host: String,
    /// The id of a listing with an upstream.
    pub listing: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ByHost {
    /// The site's host name.
    host: String,
}

farebox_kit::page_of!(SitePage { sites: Site });

/// Reads a name as people type it: in any case, or as a URL.
fn host(typed: &str) -> Result<String, ApiError> {
    let url = outbound::base_url(typed)
        .or_else(|_| outbound::base_url(&format!("http://{}", typed.trim())));
    let name = url
        .ok()
        .filter(|url| url.path() == "/" && url.port().is_none())
        .and_then(|url| Some(url.domain()?.trim_end_matches('.').to_owned()));
    let name = name
        .filter(|name| name.contains('.') && !name.contains('*') && name.len() <= MAX_HOST_BYTES);
    name.ok_or_else(|| {
        ApiError::invalid("host: must be a name like blog.example.com, with no port or path")
    })
}

async fn create(app: Arc<Catalogue>, _: Principal, input: Site) -> Result<Site, ApiError> {
    let site = Site { host: host(&input.host)?, listing: input.listing.trim().to_owned() };
    if outbound::http_url(&app.context.public_url).is_ok_and(|own| own.domain() == Some(&site.host))
    {
        return Err(ApiError::invalid("host: is this server's own name"));
    }
    let listing = app.store.get(&site.listing).await?;
    if !listing.is_some_and(|listing| {
        !listing.deleted
            && listing.terms.kind == crate::listing::Kind::Route
            && listing.terms.upstream.is_some()
    }) {
        return Err(ApiError::invalid("listing: must be the id of a route that has an upstream"));
    }
    app.store.put_site(site.clone()).await?;
    Ok(site)
}

async fn list(app: Arc<Catalogue>, _: Principal, query: PageQuery) -> Result<SitePage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.sites(page).await?).into())
}

async fn delete(app: Arc<Catalogue>, _: Principal, input: ByHost) -> Result<Site, ApiError> {
    let missing = || ApiError::not_found("site");
    app.store.remove_site(host(&input.host).map_err(|_| missing())?).await?.ok_or_else(missing)
}
