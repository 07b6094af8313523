//! A public listing, as discovery shows it.

use std::collections::{BTreeMap, HashMap};

use farebox_kit::{ApiError, clock::rfc3339};
use farebox_plane::{Entry, Metered, Offer};
use farebox_wire::{
    Usd,
    x402::{self, Requirements, bazaar},
};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    claim::{error::FlowError, quote::bazaar_of},
    flow::Flow,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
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
    /// The same time, as text.
    #[schema(example = "2026-01-15T09:30:00Z")]
    updated_at: String,
    #[schema(example = "Forecasts")]
    service_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
    /// `bazaar`, for a tool or a listing that says how it is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    extensions: Option<Value>,
    metadata: ResourceMetadata,
}

/// A `Resource` whose `lastUpdated` is text, as x402's own clients have it.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object, example = json!({
    "resource": "https://pay.example.com/r/forecasts", "type": "http", "x402Version": 2, "accepts": [],
    "lastUpdated": "2026-01-15T09:30:00Z", "serviceName": "Forecasts",
}))]
pub struct FoundResource(Value);

impl From<Resource> for FoundResource {
    fn from(resource: Resource) -> Self {
        let mut found = json!(resource);
        found["lastUpdated"] = resource.updated_at.into();
        Self(found)
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"listing": "lst_8f3a61c2d04b97e5a1f0", "name": "Forecasts", "publisher": "Weather Co", "price": "0.01", "priceRange": "0.01"}))]
struct ResourceMetadata {
    listing: String,
    name: String,
    /// The name that its org has chosen.
    publisher: String,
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
    /// For a model. `price` is then the maximum for a short prompt, and each call is quoted its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<ModelPrices>,
    /// The name to call a tool by.
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    input_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    output_example: Option<Value>,
    /// The URL of its OpenAPI document.
    #[serde(skip_serializing_if = "Option::is_none")]
    openapi: Option<String>,
}

/// US dollars for a million tokens.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"name": "small-1", "inputPerMillion": "0.14", "cachedInputPerMillion": "0.014", "outputPerMillion": "0.28"}))]
struct ModelPrices {
    /// What a request calls it.
    name: String,
    input_per_million: Usd,
    cached_input_per_million: Usd,
    output_per_million: Usd,
}

impl From<Metered> for ModelPrices {
    fn from(model: Metered) -> Self {
        Self {
            input_per_million: Usd::from_micros(model.input_per_million_micros),
            cached_input_per_million: Usd::from_micros(model.cached_input_per_million_micros),
            output_per_million: Usd::from_micros(model.output_per_million_micros),
            name: model.name,
        }
    }
}

/// The terms of an offer. None if nobody can pay it now.
pub async fn terms(
    flow: &Flow,
    offer: &Offer,
    keyed: bool,
) -> Result<Option<Vec<Requirements>>, ApiError> {
    if offer.amount_micros == 0 {
        return Ok(Some(Vec::new()));
    }
    if offer.is_closed {
        return Ok(None);
    }
    match async { flow.accepts(offer, &flow.payee(offer).await?, keyed).await }.await {
        Ok(accepts) => Ok(Some(accepts.terms.clone())),
        Err(FlowError::Down(outage)) => Err(outage.into()),
        Err(_) => Ok(None),
    }
}

/// None if nobody can pay it now.
pub async fn resource(
    flow: &Flow,
    entry: Entry,
    keyed: bool,
) -> Result<Option<Resource>, ApiError> {
    let mut offer = entry.offer.unwrap_or_default();
    if offer.amount_micros == 0 {
        offer.amount_micros = entry.max_micros;
    }
    let Some(accepts) = terms(flow, &offer, keyed).await? else { return Ok(None) };
    let method = entry.method_prices.keys().min().map_or("GET", String::as_str);
    let declared = offer.advert.as_ref().map(|advert| bazaar_of(advert, method));
    let input_schema =
        entry.tool.as_ref().map(|tool| &tool.input_schema).or(entry.input_schema.as_ref());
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
        updated_at: rfc3339(entry.updated_ms),
        service_name: entry.name.clone(),
        description: offer.description.clone(),
        tags: offer.advert.map(|advert| advert.tags).filter(|tags| !tags.is_empty()),
        extensions: declared.map(|declared| json!({bazaar::NAME: declared})),
        metadata: ResourceMetadata {
            openapi: Some(format!(
                "{}/discovery/resources/{}/openapi",
                flow.context.public_url, entry.listing
            )),
            output_example: entry.output_example.and_then(|example| example.parse().ok()),
            listing: entry.listing,
            name: entry.name,
            publisher: entry.publisher,
            description: offer.description,
            price: Usd::from_micros(offer.amount_micros),
            price_range: Usd::from_micros(entry.min_micros)
                .up_to(Usd::from_micros(entry.max_micros)),
            model: entry.model.map(Into::into),
            path_prices: in_usd(entry.path_prices),
            method_prices: in_usd(entry.method_prices),
            input_schema: input_schema.and_then(|schema| schema.parse().ok()),
            tool: entry.tool.map(|tool| tool.name),
        },
    }))
}
