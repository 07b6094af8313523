//! A listing, as its publisher sees it.

use std::collections::BTreeMap;

use farebox_kit::clock::rfc3339;
use farebox_wire::{Usd, shares::Percent};
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    listing::{Flow, Kind, Listing, Scheme},
    meter::LimitField,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Listing, example = json!({
    "id": "lst_8f3a61c2d04b97e5a1f0", "name": "Forecasts", "price": "0.01",
    "url": "https://pay.example.com/r/lst_8f3a61c2d04b97e5a1f0", "kind": "route",
    "wallet": "wal_5d1c0b7e2f9a48c3b6e1", "upstream": "http://127.0.0.1:3000/",
    "methodPrices": {}, "rails": [], "flow": "upfront", "private": false,
    "pathPrices": {},
    "freePaths": [],
    "priceRange": "0.01", "passAuthorization": false, "passCors": false, "signedQuotes": false,
    "createdAt": "2026-01-15T09:30:00Z", "updatedAt": "2026-01-15T09:30:00Z",
}))]
pub struct View {
    id: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    slug: Option<String>,
    price: Usd,
    /// What its requests cost, apart from any that are free: `0.01`, or `0.01 to 0.05`.
    price_range: String,
    /// Where buyers reach it.
    url: String,
    /// `route`, `tool`, `bundle`, `rpc`, `model` or `topup`.
    #[schema(value_type = String)]
    kind: Kind,
    /// The name that buyers call a tool by.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    wallet: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_url: Option<String>,
    /// Why the operator has taken it down, if they have.
    #[serde(skip_serializing_if = "Option::is_none")]
    takedown: Option<String>,
    /// A tool's name on the upstream MCP server.
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    input_schema: Option<Value>,
    /// This and the next two are a tool's, as its MCP server gave them.
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    annotations: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    output_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    method_prices: BTreeMap<String, Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_header_name: Option<String>,
    /// Empty means every network that is set up.
    rails: Vec<String>,
    /// When money moves.
    #[schema(value_type = String)]
    flow: Flow,
    /// Absent if it is `exact`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    scheme: Option<Scheme>,
    #[serde(skip_serializing_if = "Option::is_none")]
    access_seconds: Option<u32>,
    private: bool,
    path_prices: BTreeMap<String, Usd>,
    free_paths: Vec<String>,
    pass_authorization: bool,
    pass_cors: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_body_bytes: Option<u32>,
    signed_quotes: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    signed_receipts: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    output_example: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    splits: Option<BTreeMap<String, Percent>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    credits: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weights: Option<BTreeMap<String, u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cached_input_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_field: Option<LimitField>,
    #[serde(skip_serializing_if = "Option::is_none")]
    allow_fields: Option<Vec<String>>,
    created_at: String,
    updated_at: String,
}

impl View {
    pub fn of(listing: Listing, public_url: &str) -> Self {
        let (url, terms) = (listing.url(public_url), listing.terms);
        let meter = terms.metered.clone().unwrap_or_default().meter;
        let about = terms.tool.as_ref().map(|tool| tool.about.clone()).unwrap_or_default();
        let (min, max) = terms.price_range();
        Self {
            slug: terms.slug,
            price_range: min.up_to(max),
            pass_authorization: terms.pass_authorization,
            pass_cors: terms.pass_cors,
            max_body_bytes: terms.max_body_bytes,
            id: listing.id,
            name: terms.name,
            price: terms.price,
            url,
            kind: terms.kind,
            tool: terms.tool.as_ref().map(|tool| tool.name.clone()),
            wallet: terms.wallet,
            upstream: terms.upstream,
            service_url: terms.service_url,
            takedown: listing.takedown,
            upstream_tool: terms.tool.as_ref().and_then(|tool| tool.upstream_name.clone()),
            input_schema: terms.tool.map(|tool| tool.input_schema).or(terms.input_schema),
            title: about.title,
            annotations: about.annotations,
            output_schema: about.output_schema,
            description: terms.description,
            method_prices: terms.method_prices,
            secret_header_name: terms.secret_header.map(|header| header.name),
            rails: terms.rails,
            flow: terms.flow,
            scheme: Some(terms.scheme).filter(|scheme| *scheme != Scheme::Exact),
            access_seconds: Some(terms.access_seconds).filter(|seconds| *seconds > 0),
            private: terms.private,
            path_prices: terms.path_prices,
            free_paths: terms.free_paths,
            signed_quotes: terms.signed_quotes,
            signed_receipts: terms.signed_receipts.then_some(true),
            output_example: terms.output_example,
            tags: Some(terms.tags).filter(|tags| !tags.is_empty()),
            splits: Some(terms.splits).filter(|splits| !splits.is_empty()),
            credits: meter.credits,
            weights: meter.weights,
            input_per_million: meter.input_per_million,
            output_per_million: meter.output_per_million,
            cached_input_per_million: meter.cached_input_per_million,
            cache_write_per_million: meter.cache_write_per_million,
            upstream_model: meter.upstream_model,
            max_output_tokens: meter.max_output_tokens,
            limit_field: meter.limit_field,
            allow_fields: meter.allow_fields,
            created_at: rfc3339(listing.created_ms),
            updated_at: rfc3339(listing.updated_ms),
        }
    }
}
