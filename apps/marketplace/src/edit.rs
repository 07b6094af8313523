//! Checks what a publisher typed, and applies it to a listing's terms.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue};
use farebox_kit::{ApiError, identity, outbound, text};
use farebox_wire::{CRAWLER, STRIPE, Usd, networks, shares::Percent};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    advert,
    listing::{Flow, Kind, Scheme, SecretHeader, Terms},
    meter::{LimitField, Meter},
    metered,
    paths::{self, METHODS},
    scheme, splits,
};

pub const MAX_NAME_BYTES: usize = 128;
/// Short enough that a challenge with every rail stays under 8 KiB.
const MAX_DESCRIPTION_BYTES: usize = 500;
/// A tool's description is for a model to read, and its challenge travels in a body.
const MAX_TOOL_DESCRIPTION_BYTES: usize = 8192;
const MAX_RAILS: usize = 16;
const MAX_SECRET_BYTES: usize = 4096;
const MAX_SLUG_BYTES: usize = 63;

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
    /// `exact` (the default), or `upto`: prices are then maximums, and each answer states its charge.
    pub scheme: Option<Scheme>,
    /// How long one payment opens the listing to its signer, up to a year; 0 for one request.
    pub access_seconds: Option<u32>,
    /// Whether to keep it out of discovery and `tools/list`.
    pub private: Option<bool>,
    /// Where buyers reach routes behind your own `Enforce`, or the operator's proxy; empty for none.
    pub service_url: Option<String>,
    /// Prices that replace the others for some paths. A pattern may start with a method, have parameters like `{id}`, and end in `*`. The longest match wins.
    pub path_prices: Option<BTreeMap<String, Usd>>,
    /// Paths that cost nothing. They are written as in `pathPrices`.
    pub free_paths: Option<Vec<String>>,
    /// A name that also serves it at `/r/{slug}`: lower-case letters, digits and hyphens. Empty for none.
    pub slug: Option<String>,
    /// Whether `Authorization` goes to the upstream. A Farebox key then comes in `Farebox-Key`.
    pub pass_authorization: Option<bool>,
    /// Whether the upstream's CORS policy stands, with the payment headers added.
    pub pass_cors: Option<bool>,
    /// The largest request body, up to the operator's `max_upload_bytes`; 0 for the operator's default.
    pub max_body_bytes: Option<u32>,
    /// Whether an x402 payment must echo a signed, single-use quote.
    pub signed_quotes: Option<bool>,
    /// Whether its terms and its receipts are signed, so that a buyer can prove a purchase to others.
    pub signed_receipts: Option<bool>,
    /// An example of its answer, for discovery; up to 8 KiB. `{}` for none.
    #[schema(value_type = Option<Object>)]
    pub output_example: Option<Value>,
    /// Up to five keywords, for discovery.
    pub tags: Option<Vec<String>>,
    /// A new JSON Schema for a tool's arguments, or for a route's query or JSON body; `{}` for none.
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
    /// US dollars for a million input tokens that the upstream reads from its cache; `inputPerMillion` by default.
    pub cached_input_per_million: Option<Usd>,
    /// US dollars for a million that it writes to its cache; `inputPerMillion` by default.
    pub cache_write_per_million: Option<Usd>,
    /// A model's name on its upstream; `name` by default.
    pub upstream_model: Option<String>,
    /// The most output tokens for one call; 4,096 by default.
    pub max_output_tokens: Option<u32>,
    /// How the upstream is told that: `max_tokens` (the default) or `max_completion_tokens`.
    pub limit_field: Option<LimitField>,
    /// Request fields to pass to a model besides those that cannot raise your cost, such as `service_tier`.
    pub allow_fields: Option<Vec<String>>,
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
        set(&mut terms.signed_receipts, self.signed_receipts, Ok)?;
        set(&mut terms.tags, self.tags, advert::tags)?;
        set(&mut terms.output_example, self.output_example, unless_blank(advert::output_example))?;
        set(&mut terms.free_paths, self.free_paths, |typed| {
            paths::patterns("freePaths", typed, |path| paths::pattern("freePaths", &path))
        })?;
        set(&mut terms.path_prices, self.path_prices, paths::prices)?;
        check_card_prices(terms)?;
        set(&mut terms.scheme, self.scheme, Ok)?;
        set(&mut terms.access_seconds, self.access_seconds, Ok)?;
        terms.sold_passes |= terms.access_seconds > 0;
        scheme::check(terms)?;
        set(&mut terms.private, self.private, Ok)?;
        set(
            &mut terms.service_url,
            self.service_url,
            unless_empty(|typed| url("serviceUrl", typed)),
        )?;
        set(&mut terms.slug, self.slug, unless_empty(slug))?;
        set(&mut terms.pass_authorization, self.pass_authorization, Ok)?;
        set(&mut terms.pass_cors, self.pass_cors, Ok)?;
        set(&mut terms.max_body_bytes, self.max_body_bytes, |bytes| {
            Ok(Some(bytes).filter(|bytes| *bytes > 0))
        })?;
        check_gateway_fields(terms)?;
        let meter = Meter {
            credits: self.credits,
            weights: self.weights.map(metered::weights).transpose()?,
            input_per_million: self.input_per_million,
            output_per_million: self.output_per_million,
            cached_input_per_million: self.cached_input_per_million,
            cache_write_per_million: self.cache_write_per_million,
            upstream_model: self.upstream_model,
            max_output_tokens: self.max_output_tokens,
            limit_field: self.limit_field,
            allow_fields: self.allow_fields.map(metered::fields).transpose()?,
        };
        metered::apply(meter, terms)?;
        let Some(tool) = &mut terms.tool else {
            return set(
                &mut terms.input_schema,
                self.input_schema,
                unless_blank(advert::input_schema),
            );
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
        set(&mut tool.input_schema, self.input_schema, advert::input_schema)
    }
}

fn check_gateway_fields(terms: &Terms) -> Result<(), ApiError> {
    let is_set = terms.pass_authorization || terms.pass_cors || terms.max_body_bytes.is_some();
    if terms.kind != Kind::Route
        && (is_set || terms.service_url.is_some() && terms.upstream.is_some())
    {
        return Err(ApiError::invalid(
            "passAuthorization, passCors, maxBodyBytes, serviceUrl: only for a listing whose kind is `route`",
        ));
    }
    if terms.pass_authorization
        && terms.secret_header.as_ref().is_some_and(|it| it.name == "authorization")
    {
        return Err(ApiError::invalid("secretHeader: with passAuthorization, choose another name"));
    }
    Ok(())
}

/// It has no underscore, so it is never a listing's id.
pub fn slug(typed: &str) -> Result<String, ApiError> {
    let is_plain = typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !is_plain || typed.len() > MAX_SLUG_BYTES || typed.starts_with('-') || typed.ends_with('-') {
        return Err(ApiError::invalid(format!(
            "slug: write up to {MAX_SLUG_BYTES} letters, digits and hyphens, like `weather-api`"
        )));
    }
    Ok(typed.to_ascii_lowercase())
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

fn unless_blank(
    check: fn(Value) -> Result<Value, ApiError>,
) -> impl FnOnce(Value) -> Result<Option<Value>, ApiError> {
    move |value| Some(value).filter(|value| *value != json!({})).map(check).transpose()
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
        let rail = networks::typed_rail(rail)
            .map_err(|problem| ApiError::invalid(format!("rails: {problem}")))?;
        if !rails.contains(&rail) {
            rails.push(rail);
        }
    }
    Ok(rails)
}
