//! `GET /discovery/resources`: the public listings, each with its terms.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, Operation},
    text,
};
use farebox_plane::{Entry, SearchRequest};
use farebox_wire::{
    Usd,
    x402::{self, Requirements},
};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{claim::error::FlowError, flow::Flow};

const MAX_LIMIT: u32 = 100;
const MAX_QUERY_BYTES: usize = 256;
const MAX_WORDS: usize = 16;

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::GET, "/discovery/resources", search)
        .command("discovery resources list", "Search the marketplace for APIs and tools")
        .columns(&["metadata.name", "metadata.priceRange", "type", "metadata.tool", "resource"])
        .access(Access::Public)
        .for_agents()
        .browsing()
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ResourceType {
    Http,
    Mcp,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"query": "forecast"}))]
struct ResourceQuery {
    /// Words that must all be in the name or the description.
    query: Option<String>,
    /// Only APIs (`http`) or only tools (`mcp`).
    r#type: Option<ResourceType>,
    /// How many to return; 20 by default.
    #[schema(minimum = 1, maximum = 100)]
    limit: Option<u32>,
    /// How many to skip.
    offset: Option<u32>,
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

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Resource {
    /// Its URL. For a tool, that of the MCP endpoint.
    #[schema(example = "https://pay.example.com/r/lst_8f3a61c2d04b97e5a1f0")]
    resource: String,
    /// `http` or `mcp`.
    #[schema(example = "http")]
    r#type: &'static str,
    #[schema(example = 2)]
    x402_version: u64,
    /// Empty if all of it is free.
    accepts: Vec<Requirements>,
    /// In seconds since 1970.
    #[schema(example = 1768469400)]
    last_updated: i64,
    metadata: ResourceMetadata,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"listing": "lst_8f3a61c2d04b97e5a1f0", "name": "Forecasts", "price": "0.01", "priceRange": "0.01"}))]
struct ResourceMetadata {
    listing: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// What `accepts` asks for: the listing's own price or, if that is 0, its dearest.
    price: Usd,
    /// What its requests cost, apart from any that are free: `0.01`, or `0.01 to 0.05`.
    price_range: String,
    /// The routes that have a price of their own, or are free.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_prices: Option<BTreeMap<String, Usd>>,
    /// The methods that have a price of their own.
    #[serde(skip_serializing_if = "Option::is_none")]
    method_prices: Option<BTreeMap<String, Usd>>,
    /// The name to call a tool by.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    input_schema: Option<Value>,
}

async fn search(
    flow: Arc<Flow>,
    caller: Principal,
    input: ResourceQuery,
) -> Result<ResourcePage, ApiError> {
    let (limit, offset) = (input.limit.unwrap_or(20), input.offset.unwrap_or(0));
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(ApiError::invalid(format!("limit: must be from 1 to {MAX_LIMIT}")));
    }
    let query = text::paragraph("query", input.query.as_deref().unwrap_or(""), MAX_QUERY_BYTES)?;
    let words: Vec<_> = query.split_whitespace().map(String::from).collect();
    if words.len() > MAX_WORDS {
        return Err(ApiError::invalid(format!("query: the limit is {MAX_WORDS} words")));
    }
    let kind = input.r#type.map(|chosen| match chosen {
        ResourceType::Http => "route".into(),
        ResourceType::Mcp => "tool".into(),
    });
    let found =
        flow.context.peers.marketplace.search(SearchRequest { words, kind, limit, offset }).await?;
    let keyed = !caller.org.is_empty();
    let items =
        try_join_all(found.entries.into_iter().map(|entry| resource(&flow, entry, keyed))).await?;
    Ok(ResourcePage {
        items: items.into_iter().flatten().collect(),
        x402_version: x402::VERSION,
        pagination: Pagination { limit, offset, total: found.total },
    })
}

/// None if nobody can pay it now.
async fn resource(flow: &Flow, entry: Entry, keyed: bool) -> Result<Option<Resource>, ApiError> {
    let mut offer = entry.offer.unwrap_or_default();
    if offer.amount_micros == 0 {
        offer.amount_micros = entry.max_micros;
    }
    let accepts = match offer.amount_micros {
        0 => Vec::new(),
        _ => match async { flow.accepts(&offer, &flow.payee(&offer).await?, keyed).await }.await {
            Ok(accepts) => accepts.terms.clone(),
            Err(FlowError::Down(outage)) => return Err(outage.into()),
            Err(_) => return Ok(None),
        },
    };
    let in_usd = |prices: HashMap<String, u64>| {
        let prices = prices.into_iter().map(|(name, micros)| (name, Usd::from_micros(micros)));
        Some(prices.collect::<BTreeMap<_, _>>()).filter(|prices| !prices.is_empty())
    };
    Ok(Some(Resource {
        resource: entry.url,
        r#type: if entry.tool.is_some() { "mcp" } else { "http" },
        x402_version: x402::VERSION,
        accepts,
        last_updated: entry.updated_ms / 1000,
        metadata: ResourceMetadata {
            listing: entry.listing,
            name: entry.name,
            description: offer.description,
            price: Usd::from_micros(offer.amount_micros),
            price_range: Usd::from_micros(entry.min_micros)
                .up_to(Usd::from_micros(entry.max_micros)),
            path_prices: in_usd(entry.path_prices),
            method_prices: in_usd(entry.method_prices),
            input_schema: entry.tool.as_ref().and_then(|tool| tool.input_schema.parse().ok()),
            tool: entry.tool.map(|tool| tool.name),
        },
    }))
}
