//! The operations under `/discovery`: the public listings, each with its terms.

mod openapi;
mod resource;

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, Operation},
    text,
};
use farebox_plane::SearchRequest;
use farebox_wire::{networks, x402};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::resource::{FoundResource, Resource, resource};
use crate::flow::Flow;

const MAX_LIMIT: u32 = 100;
const MAX_QUERY_BYTES: usize = 256;
const MAX_WORDS: usize = 16;
const MAX_FILTER_BYTES: usize = 128;

pub fn operations() -> [Operation<Flow>; 3] {
    const COLUMNS: &[&str] =
        &["metadata.name", "metadata.priceRange", "type", "metadata.tool", "resource"];
    let operations = [
        Operation::new(Method::GET, "/discovery/resources", list)
            .command("discovery resources list", "Search the marketplace for APIs and tools")
            .columns(COLUMNS)
            .for_agents(),
        Operation::new(Method::GET, "/discovery/search", search)
            .command(
                "discovery resources search",
                "Search the marketplace, as x402's own clients do",
            )
            .columns(COLUMNS),
        Operation::new(Method::GET, "/discovery/resources/{id}/openapi", openapi::document)
            .command(
                "discovery resources openapi",
                "Describe a public listing in OpenAPI, with its prices",
            ),
    ];
    operations.map(|operation| operation.access(Access::Public).browsing())
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ResourceType {
    Http,
    Mcp,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"query": "forecast"}))]
struct ResourceQuery {
    /// Words that must all be in the name, the description or the tags.
    query: Option<String>,
    /// Only APIs (`http`) or only tools (`mcp`).
    r#type: Option<ResourceType>,
    /// How many to return; 20 by default.
    #[schema(minimum = 1, maximum = 100)]
    limit: Option<u32>,
    /// How many to skip.
    offset: Option<u32>,
    /// Only what can be paid on this network, such as `eip155:8453` or `base`.
    network: Option<String>,
    /// Only what pays this address.
    pay_to: Option<String>,
    /// Only what takes this scheme, such as `exact`.
    scheme: Option<String>,
    /// Only what has this extension, such as `bazaar`.
    extensions: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"query": "forecast"}))]
struct ResourceSearch {
    /// Words that must all be in the name, the description or the tags.
    query: Option<String>,
    /// Only APIs (`http`) or only tools (`mcp`).
    r#type: Option<ResourceType>,
    /// Only what can be paid on this network, such as `eip155:8453` or `base`.
    network: Option<String>,
    /// Only what pays this address.
    pay_to: Option<String>,
    /// Only what takes this scheme, such as `exact`.
    scheme: Option<String>,
    /// Only what has this extension, such as `bazaar`.
    extensions: Option<String>,
    /// How many to return; 20 by default.
    #[schema(minimum = 1, maximum = 100)]
    limit: Option<u32>,
    /// The `cursor` of the page before.
    cursor: Option<String>,
}

/// One page, oldest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ResourcePage {
    items: Vec<Resource>,
    #[schema(example = 2)]
    x402_version: u64,
    pagination: Pagination,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"limit": 20, "offset": 0, "total": 1}))]
struct Pagination {
    limit: u32,
    offset: u32,
    total: u32,
}

/// One page, oldest first.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SearchPage {
    resources: Vec<FoundResource>,
    #[schema(example = 2)]
    x402_version: u64,
    /// Whether there is another page.
    #[schema(example = false)]
    partial_results: bool,
    pagination: SearchPagination,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"limit": 20}))]
struct SearchPagination {
    limit: u32,
    /// Absent on the last page.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

impl ResourceQuery {
    fn read(self) -> Result<SearchRequest, ApiError> {
        let (limit, offset) = (self.limit.unwrap_or(20), self.offset.unwrap_or(0));
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(ApiError::invalid(format!("limit: must be from 1 to {MAX_LIMIT}")));
        }
        let query = text::paragraph("query", self.query.as_deref().unwrap_or(""), MAX_QUERY_BYTES)?;
        let words: Vec<_> = query.split_whitespace().map(String::from).collect();
        if words.len() > MAX_WORDS {
            return Err(ApiError::invalid(format!("query: the limit is {MAX_WORDS} words")));
        }
        let kind = self.r#type.map(|chosen| match chosen {
            ResourceType::Http => "route".into(),
            ResourceType::Mcp => "tool".into(),
        });
        let filter = |field, typed: Option<String>| {
            let typed = typed.filter(|typed| !typed.trim().is_empty());
            typed.map(|typed| text::line(field, &typed, MAX_FILTER_BYTES)).transpose()
        };
        Ok(SearchRequest {
            // Clients ask every index about networks that this one has never heard of.
            network: filter("network", self.network)?
                .map(|typed| networks::typed_id(&typed).unwrap_or(typed)),
            pay_to: filter("payTo", self.pay_to)?,
            scheme: filter("scheme", self.scheme)?.map(|name| name.to_lowercase()),
            extension: filter("extensions", self.extensions)?.map(|name| name.to_lowercase()),
            words,
            kind,
            limit,
            offset,
            ..SearchRequest::default()
        })
    }
}

async fn list(
    flow: Arc<Flow>,
    caller: Principal,
    input: ResourceQuery,
) -> Result<ResourcePage, ApiError> {
    let search = input.read()?;
    let (limit, offset, keyed) = (search.limit, search.offset, !caller.org.is_empty());
    let found = match search.network.as_ref().is_none_or(|id| flow.ways.backend(id).is_ok()) {
        true => flow.context.peers.marketplace.search(search).await?,
        false => Default::default(),
    };
    let items =
        try_join_all(found.entries.into_iter().map(|entry| resource(&flow, entry, keyed))).await?;
    Ok(ResourcePage {
        items: items.into_iter().flatten().collect(),
        x402_version: x402::VERSION,
        pagination: Pagination { limit, offset, total: found.total },
    })
}

async fn search(
    flow: Arc<Flow>,
    caller: Principal,
    input: ResourceSearch,
) -> Result<SearchPage, ApiError> {
    let ResourceSearch { query, r#type, network, pay_to, scheme, extensions, limit, cursor } =
        input;
    let offset = cursor.map(|cursor| cursor.parse()).transpose();
    let offset =
        offset.map_err(|_| ApiError::invalid("cursor: must be that of the page before"))?;
    let query = ResourceQuery { query, r#type, limit, offset, network, pay_to, scheme, extensions };
    let ResourcePage { items, x402_version, pagination: Pagination { limit, offset, total } } =
        list(flow, caller, query).await?;
    let cursor = Some(offset.saturating_add(limit))
        .filter(|next| *next < total)
        .map(|next| next.to_string());
    Ok(SearchPage {
        resources: items.into_iter().map(Into::into).collect(),
        x402_version,
        partial_results: cursor.is_some(),
        pagination: SearchPagination { limit, cursor },
    })
}
