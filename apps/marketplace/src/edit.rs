//! Checks what a publisher typed, and applies it to a listing's terms.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue};
use farebox_kit::{ApiError, identity, outbound, text};
use farebox_wire::{CRAWLER, STRIPE, Usd, networks, shares::Percent};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    listing::{Flow, Kind, SecretHeader, Terms, Tool},
    meter::{LimitField, Meter, Metered},
    metered, paths, splits,
};

const MAX_NAME_BYTES: usize = 128;
/// Short enough that a challenge with every rail stays under 8 KiB.
const MAX_DESCRIPTION_BYTES: usize = 500;
/// A tool's description is for a model to read, and its challenge travels in a body.
const MAX_TOOL_DESCRIPTION_BYTES: usize = 8192;
const MAX_RAILS: usize = 16;
const MAX_SECRET_BYTES: usize = 4096;
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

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
    /// What it sells: `route` (the default), `tool`, or for the operator `bundle`, `rpc`, `model` or `topup`.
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
    /// Keeps it out of discovery and `tools/list`. It is still priced.
    private: Option<bool>,
    /// Where buyers reach routes behind your own `Enforce`, for discovery.
    service_url: Option<String>,
    /// Prices that replace the others for some paths. A path may have parameters like `{id}`, and may end in `*`. The longest match wins.
    path_prices: Option<BTreeMap<String, Usd>>,
    /// Paths that cost nothing. They are written as in `pathPrices`.
    free_paths: Option<Vec<String>>,
    /// Whether an x402 payment must echo a signed, single-use quote.
    signed_quotes: Option<bool>,
    /// What a tool's upstream speaks: `mcp` (the default), or `http` to get the arguments by POST.
    protocol: Option<Protocol>,
    /// A tool's name on the upstream MCP server; `name` by default.
    upstream_tool: Option<String>,
    /// The JSON Schema of a tool's arguments. By default it is read from the MCP server.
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
    /// A model's name on its upstream; `name` by default.
    upstream_model: Option<String>,
    /// The most output tokens for one call; 4,096 by default.
    max_output_tokens: Option<u32>,
    /// How the upstream is told that: `max_tokens` (the default) or `max_completion_tokens`.
    limit_field: Option<LimitField>,
    /// Request fields to pass to a model besides those that cannot raise your cost, such as `service_tier`.
    allow_fields: Option<Vec<String>>,
}

/// A field that is left out stays as it is. An empty one is cleared.
#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"id": "lst_8f3a61c2d04b97e5a1f0", "price": "0.01"}))]
pub struct ListingEdit {
    /// The listing's id.
    pub id: String,
    /// A new label.
    pub name: Option<String>,
    /// A new price in US dollars; 0 is free.
    pub price: Option<Usd>,
    /// The id of another of your wallets.
    pub wallet: Option<String>,
    /// A new URL to forward to; empty for none.
    pub upstream: Option<String>,
    /// A new description; empty for none.
    pub description: Option<String>,
    /// Replaces all the prices for single methods.
    pub method_prices: Option<BTreeMap<String, Usd>>,
    /// A new `Name: value` for the upstream; empty for none.
    pub secret_header: Option<String>,
    /// Replaces the ways to pay.
    pub rails: Option<Vec<String>>,
    /// When money moves.
    pub flow: Option<Flow>,
    /// Whether to keep it out of discovery and `tools/list`.
    pub private: Option<bool>,
    /// Where buyers reach routes behind your own `Enforce`; empty for none.
    pub service_url: Option<String>,
    /// Prices that replace the others for some paths. A path may have parameters like `{id}`, and may end in `*`. The longest match wins.
    pub path_prices: Option<BTreeMap<String, Usd>>,
    /// Paths that cost nothing. They are written as in `pathPrices`.
    pub free_paths: Option<Vec<String>>,
    /// Whether an x402 payment must echo a signed, single-use quote.
    pub signed_quotes: Option<bool>,
    /// A new JSON Schema for a tool's arguments.
    #[schema(value_type = Option<Object>)]
    pub input_schema: Option<Value>,
    /// The percentage of each payment, after the fee, that each of up to 8 other orgs gets.
    pub splits: Option<BTreeMap<String, Percent>>,
    /// How many credits a bundle holds.
    pub credits: Option<u32>,
    /// The credits that each of a node's methods costs. `*` stands for any other; by default it is 1.
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    pub weights: Option<BTreeMap<String, Value>>,
    /// US dollars for a million of a model's input tokens.
    pub input_per_million: Option<Usd>,
    /// US dollars for a million of its output tokens.
    pub output_per_million: Option<Usd>,
    /// A model's name on its upstream; `name` by default.
    pub upstream_model: Option<String>,
    /// The most output tokens for one call; 4,096 by default.
    pub max_output_tokens: Option<u32>,
    /// How the upstream is told that: `max_tokens` (the default) or `max_completion_tokens`.
    pub limit_field: Option<LimitField>,
    /// Request fields to pass to a model besides those that cannot raise your cost, such as `service_tier`.
    pub allow_fields: Option<Vec<String>>,
}

impl ListingInput {
    pub fn into_terms(self) -> Result<Terms, ApiError> {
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
            return Err(only_for_tools("protocol, upstreamTool"));
        }
        if !matches!(terms.kind, Kind::Route | Kind::Tool) {
            terms.metered = Some(Metered::new(terms.kind, &self.name)?);
        } else if self.price.is_none() {
            return Err(ApiError::invalid("missing field `price`"));
        }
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
            private: self.private,
            service_url: self.service_url,
            input_schema: self.input_schema,
            path_prices: self.path_prices,
            free_paths: self.free_paths,
            signed_quotes: self.signed_quotes,
            splits: self.splits,
            credits: self.credits,
            weights: self.weights,
            input_per_million: self.input_per_million,
            output_per_million: self.output_per_million,
            upstream_model: self.upstream_model,
            max_output_tokens: self.max_output_tokens,
            limit_field: self.limit_field,
            allow_fields: self.allow_fields,
        };
        edit.apply(&mut terms)?;
        Ok(terms)
    }
}

impl ListingEdit {
    pub fn apply(self, terms: &mut Terms) -> Result<(), ApiError> {
        set(&mut terms.name, self.name, |name| text::line("name", &name, MAX_NAME_BYTES))?;
        set(&mut terms.price, self.price, Ok)?;
        set(&mut terms.wallet, self.wallet, |wallet| {
            text::line("wallet", &wallet, MAX_NAME_BYTES)
        })?;
        set(&mut terms.upstream, self.upstream, unless_empty(upstream))?;
        let max_bytes =
            if terms.tool.is_some() { MAX_TOOL_DESCRIPTION_BYTES } else { MAX_DESCRIPTION_BYTES };
        let description = |typed: &str| text::paragraph("description", typed, max_bytes);
        set(&mut terms.description, self.description, unless_empty(description))?;
        set(&mut terms.method_prices, self.method_prices, method_prices)?;
        set(&mut terms.secret_header, self.secret_header, unless_empty(secret_header))?;
        set(&mut terms.rails, self.rails, rails)?;
        set(&mut terms.flow, self.flow, Ok)?;
        set(&mut terms.splits, self.splits, splits::read)?;
        set(&mut terms.signed_quotes, self.signed_quotes, Ok)?;
        set(&mut terms.free_paths, self.free_paths, |typed| {
            paths::patterns("freePaths", typed, |path| paths::pattern("freePaths", &path))
        })?;
        set(&mut terms.path_prices, self.path_prices, |typed| {
            paths::patterns("pathPrices", typed, |(path, price)| {
                Ok((paths::pattern("pathPrices", &path)?, price))
            })
        })?;
        check_card_prices(terms)?;
        set(&mut terms.private, self.private, Ok)?;
        set(
            &mut terms.service_url,
            self.service_url,
            unless_empty(|typed| url("serviceUrl", typed)),
        )?;
        if terms.service_url.is_some() && terms.upstream.is_some() {
            return Err(ApiError::invalid("serviceUrl: is for a listing with no upstream"));
        }
        let meter = Meter {
            credits: self.credits,
            weights: self.weights.map(metered::weights).transpose()?,
            input_per_million: self.input_per_million,
            output_per_million: self.output_per_million,
            upstream_model: self.upstream_model,
            max_output_tokens: self.max_output_tokens,
            limit_field: self.limit_field,
            allow_fields: self.allow_fields.map(metered::fields).transpose()?,
        };
        metered::apply(meter, terms)?;
        let Some(tool) = &mut terms.tool else {
            return self.input_schema.map_or(Ok(()), |_| Err(only_for_tools("inputSchema")));
        };
        if terms.upstream.is_none() {
            return Err(ApiError::invalid("upstream: a tool needs one"));
        }
        if !(terms.method_prices.is_empty()
            && terms.path_prices.is_empty()
            && terms.free_paths.is_empty())
        {
            return Err(ApiError::invalid(
                "methodPrices, pathPrices, freePaths: a tool has one price",
            ));
        }
        if terms.rails.iter().any(|rail| rail == STRIPE || rail == CRAWLER) {
            return Err(ApiError::invalid("rails: a tool is paid by x402, on a network"));
        }
        set(&mut tool.input_schema, self.input_schema, |schema| {
            let checked = farebox_mcp::schema::check(&schema).map(|()| schema);
            checked.map_err(|problem| ApiError::invalid(format!("inputSchema: {problem}")))
        })
    }
}

fn check_card_prices(terms: &Terms) -> Result<(), ApiError> {
    let mut prices = [&terms.price]
        .into_iter()
        .chain(terms.method_prices.values())
        .chain(terms.path_prices.values());
    match prices.find(|price| **price != Usd::ZERO && price.card_cents().is_none()) {
        Some(price) if terms.rails.iter().any(|rail| rail == STRIPE) => {
            Err(ApiError::invalid(format!(
                "rails: a card cannot pay {price}; it takes whole cents, from 0.50 to 999999.99"
            )))
        }
        _ => Ok(()),
    }
}

fn only_for_tools(fields: &str) -> ApiError {
    ApiError::invalid(format!("{fields}: only for a listing whose kind is `tool`"))
}

fn set<I, T>(
    term: &mut T,
    input: Option<I>,
    check: impl FnOnce(I) -> Result<T, ApiError>,
) -> Result<(), ApiError> {
    if let Some(input) = input {
        *term = check(input)?;
    }
    Ok(())
}

fn unless_empty<T>(
    check: impl FnOnce(&str) -> Result<T, ApiError>,
) -> impl FnOnce(String) -> Result<Option<T>, ApiError> {
    move |text| Some(text.trim()).filter(|text| !text.is_empty()).map(check).transpose()
}

fn upstream(text: &str) -> Result<String, ApiError> {
    if text == outbound::HELLO { Ok(text.to_owned()) } else { url("upstream", text) }
}

fn url(field: &str, text: &str) -> Result<String, ApiError> {
    let url = outbound::base_url(text).map(String::from);
    url.map_err(|problem| ApiError::invalid(format!("{field}: {problem}")))
}

fn method_prices(typed: BTreeMap<String, Usd>) -> Result<BTreeMap<String, Usd>, ApiError> {
    let mut prices = BTreeMap::new();
    for (method, price) in typed {
        let method = method.trim().to_ascii_uppercase();
        if !METHODS.contains(&method.as_str()) || prices.insert(method, price).is_some() {
            let methods = METHODS.join(", ");
            return Err(ApiError::invalid(format!(
                "methodPrices: name each of {methods} at most once"
            )));
        }
    }
    Ok(prices)
}

fn secret_header(text: &str) -> Result<SecretHeader, ApiError> {
    let line = text::line("secretHeader", text, MAX_SECRET_BYTES)?;
    let parts = line.split_once(':').and_then(|(name, value)| {
        let value = Some(value.trim())
            .filter(|value| !value.is_empty() && HeaderValue::from_str(value).is_ok())?;
        Some((HeaderName::try_from(name.trim()).ok()?.to_string(), value.to_owned()))
    });
    let (name, value) =
        parts.ok_or_else(|| ApiError::invalid("secretHeader: write it as `Name: value`"))?;
    if identity::is_identity_header(&name)
        || outbound::is_hop_header(&name)
        || ["host", "content-length"].contains(&&*name)
    {
        return Err(ApiError::invalid(format!(
            "secretHeader: the gateway sets {name} itself; choose another name"
        )));
    }
    Ok(SecretHeader { name, value })
}

fn rails(typed: Vec<String>) -> Result<Vec<String>, ApiError> {
    if typed.len() > MAX_RAILS {
        return Err(ApiError::invalid(format!("rails: the limit is {MAX_RAILS}")));
    }
    let mut rails = Vec::new();
    for rail in &typed {
        let named =
            [STRIPE, CRAWLER].into_iter().find(|name| name.eq_ignore_ascii_case(rail.trim()));
        let rail = named
            .map_or_else(|| networks::typed_id(rail), |name| Ok(name.to_owned()))
            .map_err(|problem| ApiError::invalid(format!("rails: {problem}")))?;
        if !rails.contains(&rail) {
            rails.push(rail);
        }
    }
    Ok(rails)
}
