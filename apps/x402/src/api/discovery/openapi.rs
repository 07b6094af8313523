//! A public listing as an OpenAPI document, with `x-payment-info` on what has a price.

use std::sync::Arc;

use farebox_kit::{ApiError, Principal, clock::rfc3339};
use farebox_plane::{Entry, Offer, PricedRoute, SearchRequest};
use farebox_wire::{STRIPE, Usd, evm, payment_auth, x402::Requirements};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use utoipa::ToSchema;

use super::resource::terms;
use crate::flow::Flow;

/// Where a listing's `inputSchema` is in its document.
const INPUT: &str = "#/components/schemas/Input";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PublicListing {
    /// The listing's id.
    #[schema(example = "lst_8f3a61c2d04b97e5a1f0")]
    id: String,
}

/// An OpenAPI 3.1 document.
#[derive(Serialize, ToSchema)]
#[schema(value_type = Object, example = json!({"openapi": "3.1.0", "info": {"title": "Forecasts", "version": "2026-01-15T09:30:00Z"}, "paths": {}}))]
pub struct ListingDocument(Value);

pub async fn document(
    flow: Arc<Flow>,
    _: Principal,
    input: PublicListing,
) -> Result<ListingDocument, ApiError> {
    let search = SearchRequest { listing: Some(input.id), limit: 1, ..SearchRequest::default() };
    let entry = flow.context.peers.marketplace.search(search).await?.entries.pop();
    let mut entry = entry.ok_or_else(|| ApiError::not_found("listing"))?;
    let url = Url::parse(&entry.url).map_err(|_| ApiError::not_found("listing"))?;
    let offer = Offer { amount_micros: entry.max_micros, ..entry.offer.take().unwrap_or_default() };
    let accepts = terms(&flow, &offer, false).await?.unwrap_or_default();
    if entry.tool.is_some() || entry.model.is_some() {
        entry.routes = vec![PricedRoute {
            method: "POST".into(),
            path: String::new(),
            amount_micros: offer.amount_micros,
        }];
    }

    let (schema, mut paths) = (input_schema(&entry), json!({}));
    for route in &entry.routes {
        let mut described = operation(&entry, route, &schema);
        if route.amount_micros > 0 {
            described["x-payment-info"] =
                payment_info(Usd::from_micros(route.amount_micros), &accepts, &offer);
            described["responses"]["402"] =
                json!({"description": "Payment is required. The terms are in the headers."});
        }
        let path = if route.path.is_empty() {
            url.path().into()
        } else {
            [url.path().trim_end_matches('/'), &route.path].concat()
        };
        paths[path][route.method.to_lowercase()] = described;
    }
    let mut info = json!({"title": entry.name, "version": rfc3339(entry.updated_ms)});
    offer.description.into_iter().for_each(|text| info["description"] = text.into());
    Ok(ListingDocument(json!({
        "openapi": "3.1.0",
        "info": info,
        "x-service-info": {"categories": offer.advert.unwrap_or_default().tags},
        "servers": [{"url": url.origin().ascii_serialization()}],
        "paths": paths,
        "components": {"schemas": {"Input": schema}},
    })))
}

/// The listing's schema, with its references to itself moved to where it now is.
fn input_schema(entry: &Entry) -> Value {
    let json = entry.tool.as_ref().map(|tool| &tool.input_schema).or(entry.input_schema.as_ref());
    let moved = json.map(|json| json.replace(r##""$ref":"#"##, &format!(r#""$ref":"{INPUT}"#)));
    moved.and_then(|json| json.parse().ok()).unwrap_or_else(|| json!({"type": "object"}))
}

fn operation(entry: &Entry, route: &PricedRoute, schema: &Value) -> Value {
    let in_path = route.path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    let in_path = in_path.map(
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}),
    );
    let mut parameters: Vec<_> = in_path.collect();
    let mut answer = json!({"description": "The answer."});
    if let Some(example) = entry.output_example.as_ref().and_then(|json| json.parse::<Value>().ok())
    {
        answer["content"] = json!({"application/json": {"schema": {}, "example": example}});
    }
    let mut operation =
        json!({"summary": entry.name, "security": [], "responses": {"200": answer}});
    let body = match &entry.tool {
        Some(tool) => Some(tool_call(&tool.name)),
        None => ["POST", "PUT", "PATCH"]
            .contains(&route.method.as_str())
            .then(|| json!({"$ref": INPUT})),
    };
    if let Some(body) = body {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": body}}});
    } else {
        let is_required = |name: &str| {
            schema["required"].as_array().is_some_and(|all| all.contains(&name.into()))
        };
        let fields = schema["properties"].as_object().into_iter().flatten();
        parameters.extend(fields.map(|(name, schema)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema})));
    }
    operation["parameters"] = parameters.into();
    operation
}

/// The schema of the JSON-RPC request that calls a tool.
fn tool_call(name: &str) -> Value {
    let params = json!({"name": {"const": name}, "arguments": {"$ref": INPUT}});
    json!({
        "type": "object",
        "required": ["jsonrpc", "id", "method", "params"],
        "properties": {
            "jsonrpc": {"const": "2.0"},
            "id": {"type": "integer"},
            "method": {"const": "tools/call"},
            "params": {"type": "object", "required": ["name"], "properties": params},
        },
    })
}

/// `price` and `protocols` are what x402's indexes read, and `offers` is Payment authentication's.
fn payment_info(price: Usd, accepts: &[Requirements], offer: &Offer) -> Value {
    let on_evm = accepts.iter().filter(|terms| evm::chain_id(&terms.network).is_some());
    let on_evm =
        on_evm.map(|terms| (payment_auth::evm::METHOD, terms.asset.as_str(), price.micros()));
    let by_card = price.card_cents().filter(|_| offer.rails.iter().any(|rail| rail == STRIPE));
    let (mut protocols, mut offers) =
        (Vec::from_iter(accepts.first().map(|_| json!({"x402": {}}))), Vec::new());
    for (method, currency, amount) in on_evm.chain(by_card.map(|cents| (STRIPE, "usd", cents))) {
        protocols
            .push(json!({"mpp": {"method": method, "intent": "charge", "currency": currency}}));
        offers.push(json!({"method": method, "intent": "charge", "currency": currency, "amount": amount.to_string()}));
    }
    json!({"price": {"mode": "fixed", "currency": "USD", "amount": price}, "protocols": protocols, "offers": offers})
}
