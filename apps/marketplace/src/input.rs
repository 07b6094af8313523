//! A new listing, as a publisher types it.

use std::collections::BTreeMap;

use farebox_kit::{ApiError, Principal, outbound, text};
use farebox_wire::{Usd, shares::Percent};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    edit::{ListingEdit, MAX_NAME_BYTES},
    listing::{Flow, Kind, Scheme, Terms, Tool},
    meter::{LimitField, Metered},
};

/// What a tool's upstream speaks.
#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Protocol {
    Mcp,
    Http,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({
    "name": "Forecasts", "price": "0.01", "wallet": "wal_5d1c0b7e2f9a48c3b6e1",
    "upstream": "http://127.0.0.1:3000/",
}))]
pub struct ListingInput {
    /// A label of up to 128 bytes.
    name: String,
    /// US dollars for each request, or for a bundle; 0 is free. A node or a model has none.
    price: Option<Usd>,
    /// The id of one of your wallets.
    wallet: String,
    /// The URL that Farebox forwards to. Leave it out for routes behind your own `Enforce`.
    upstream: Option<String>,
    /// What it sells: `route` (the default), `tool` or `model`, or for the operator `bundle`, `rpc` or `topup`.
    kind: Option<Kind>,
    /// Shown to buyers; up to 500 bytes, or 8,192 for a tool.
    description: Option<String>,
    /// Prices that replace `price` for some HTTP methods.
    method_prices: Option<BTreeMap<String, Usd>>,
    /// `Name: value`, added to each request to the upstream. The value is never shown again.
    secret_header: Option<String>,
    /// The ways to pay, best first: networks, `stripe` and `crawler`. By default, every network.
    rails: Option<Vec<String>>,
    /// When money moves: `upfront` (the default), or after the handler with `authorization`.
    flow: Option<Flow>,
    /// `exact` (the default), or `upto`: prices are then maximums, and each answer states its charge.
    scheme: Option<Scheme>,
    /// How long one payment opens the listing to its signer, up to a year; 0 for one request.
    access_seconds: Option<u32>,
    /// Keeps it out of discovery and `tools/list`. It is still priced.
    private: Option<bool>,
    /// Where buyers reach routes behind your own `Enforce`, or the operator's proxy.
    service_url: Option<String>,
    /// Prices that replace the others for some paths. A pattern may start with a method, have parameters like `{id}`, and end in `*`. The longest match wins.
    path_prices: Option<BTreeMap<String, Usd>>,
    /// Paths that cost nothing. They are written as in `pathPrices`.
    free_paths: Option<Vec<String>>,
    /// A name that also serves it at `/r/{slug}`: lower-case letters, digits and hyphens.
    slug: Option<String>,
    /// Whether `Authorization` goes to the upstream. A Farebox key then comes in `Farebox-Key`.
    pass_authorization: Option<bool>,
    /// Whether the upstream's CORS policy stands, with the payment headers added.
    pass_cors: Option<bool>,
    /// The largest request body, up to the operator's `max_upload_bytes`; 0 for the operator's default.
    max_body_bytes: Option<u32>,
    /// Whether an x402 payment must echo a signed, single-use quote.
    signed_quotes: Option<bool>,
    /// What a tool's upstream speaks: `mcp` (the default), or `http` to get the arguments by POST.
    protocol: Option<Protocol>,
    /// A tool's name on the upstream MCP server; `name` by default.
    upstream_tool: Option<String>,
    /// Whether its terms and its receipts are signed, so that a buyer can prove a purchase to others.
    signed_receipts: Option<bool>,
    /// An example of its answer, for discovery; up to 8 KiB.
    #[schema(value_type = Option<Object>)]
    output_example: Option<Value>,
    /// Up to five keywords, for discovery.
    tags: Option<Vec<String>>,
    /// The JSON Schema of a route's query or JSON body, or of a tool's arguments. A tool's is read from its MCP server by default.
    #[schema(value_type = Option<Object>)]
    input_schema: Option<Value>,
    /// The percentage of each payment, after the fee, that each of up to 8 other orgs gets.
    splits: Option<BTreeMap<String, Percent>>,
    /// How many credits a bundle holds.
    credits: Option<u32>,
    /// The credits that each of a node's methods costs. `*` stands for any other; by default it is 1.
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    weights: Option<BTreeMap<String, Value>>,
    /// US dollars for a million of a model's input tokens.
    input_per_million: Option<Usd>,
    /// US dollars for a million of its output tokens.
    output_per_million: Option<Usd>,
    /// US dollars for a million input tokens that the upstream reads from its cache; `inputPerMillion` by default.
    cached_input_per_million: Option<Usd>,
    /// US dollars for a million that it writes to its cache; `inputPerMillion` by default.
    cache_write_per_million: Option<Usd>,
    /// A model's name on its upstream; `name` by default.
    upstream_model: Option<String>,
    /// The most output tokens for one call; 4,096 by default.
    max_output_tokens: Option<u32>,
    /// How the upstream is told that: `max_tokens` (the default) or `max_completion_tokens`.
    limit_field: Option<LimitField>,
    /// Request fields to pass to a model besides those that cannot raise your cost, such as `service_tier`.
    allow_fields: Option<Vec<String>>,
}

impl ListingInput {
    pub fn into_terms(self, caller: &Principal) -> Result<Terms, ApiError> {
        let mut terms = Terms { kind: self.kind.unwrap_or_default(), ..Terms::default() };
        let upstream = self.upstream.as_deref().map(str::trim);
        if terms.kind == Kind::Tool {
            let over_mcp =
                self.protocol != Some(Protocol::Http) && upstream != Some(outbound::HELLO);
            let name = self.upstream_tool.as_ref().unwrap_or(&self.name);
            let name = text::line("name", name, MAX_NAME_BYTES)?;
            // Null until the MCP server has been asked.
            let input_schema = if over_mcp { Value::Null } else { json!({"type": "object"}) };
            terms.tool = Some(Tool {
                upstream_name: over_mcp.then_some(name),
                input_schema,
                ..Tool::default()
            });
        } else if self.protocol.is_some() || self.upstream_tool.is_some() {
            return Err(ApiError::invalid(
                "protocol, upstreamTool: only for a listing whose kind is `tool`",
            ));
        }
        if !matches!(terms.kind, Kind::Route | Kind::Tool) {
            terms.metered = Some(Metered::new(terms.kind, &self.name)?);
        } else if self.price.is_none() {
            return Err(ApiError::invalid("missing field `price`"));
        }
        let is_publishers_model = terms.kind == Kind::Model && !caller.super_admin;
        let edit = ListingEdit {
            id: String::new(),
            name: Some(self.name),
            price: self.price,
            wallet: Some(self.wallet),
            upstream: self.upstream,
            description: self.description,
            method_prices: self.method_prices,
            secret_header: self.secret_header,
            rails: self.rails,
            flow: self.flow,
            scheme: self.scheme.or(is_publishers_model.then_some(Scheme::Upto)),
            access_seconds: self.access_seconds,
            private: self.private,
            service_url: self.service_url,
            input_schema: self.input_schema,
            path_prices: self.path_prices,
            free_paths: self.free_paths,
            slug: self.slug,
            pass_authorization: self.pass_authorization,
            pass_cors: self.pass_cors,
            max_body_bytes: self.max_body_bytes,
            signed_quotes: self.signed_quotes,
            signed_receipts: self.signed_receipts,
            output_example: self.output_example,
            tags: self.tags,
            splits: self.splits,
            credits: self.credits,
            weights: self.weights,
            input_per_million: self.input_per_million,
            output_per_million: self.output_per_million,
            cached_input_per_million: self.cached_input_per_million,
            cache_write_per_million: self.cache_write_per_million,
            upstream_model: self.upstream_model,
            max_output_tokens: self.max_output_tokens,
            limit_field: self.limit_field,
            allow_fields: self.allow_fields,
        };
        edit.apply(&mut terms)?;
        Ok(terms)
    }
}
