//! The operations under `/v1/metering`.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, NoInput, Operation},
    page::PageQuery,
};
use farebox_plane::{FindMeteredRequest, Metered};
use farebox_wire::Usd;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Meter, call::Call};

pub fn operations() -> Vec<Operation<Meter>> {
    vec![
        Operation::new(Method::GET, "/v1/metering/credits", credits)
            .command("metering credits get", "Show your credits")
            .for_wallets(),
        Operation::new(Method::GET, "/v1/metering/debts", debts)
            .command("metering debts list", "List your calls to models, and what each cost")
            .columns(&["id", "model", "status", "cost", "createdAt"])
            .for_wallets(),
        Operation::new(Method::GET, "/v1/metering/prices", prices)
            .browsing()
            .command("metering prices list", "List the bundles, nodes, models and top-ups on sale")
            .columns(&["kind", "name", "price", "credits", "url"])
            .access(Access::Public),
    ]
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"account": "0x857b06519E91e3A54538791bDbb0E22373e36b66", "credits": 980}))]
struct Credits {
    /// The signed-in wallet, or the API key's org.
    account: String,
    credits: i64,
}

/// One call to a model.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "id": "call_3e9a1c57b02d84f6a7c1",
    "model": "small-1",
    "status": "pending",
    "cost": "0.000126",
    "inputTokens": 500,
    "outputTokens": 200,
    "estimated": false,
    "createdAt": "2026-01-15T09:30:00Z",
}))]
pub struct Debt {
    id: String,
    model: String,
    /// `running`, and then `pending`, `failed` or `settled`. A failed debt can be paid again.
    status: &'static str,
    cost: Usd,
    input_tokens: u32,
    /// Of those, the ones that were read from the upstream's cache, and the ones written to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    cached_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write_tokens: Option<u32>,
    output_tokens: u32,
    /// The upstream reported no usage, so the tokens are counted from bytes.
    estimated: bool,
    /// The payment that cleared it.
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement: Option<String>,
    /// For a small debt: the id of the one whose payment clears it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    paid_with: Option<String>,
    created_at: String,
}

impl From<Call> for Debt {
    fn from(call: Call) -> Self {
        Self {
            cost: call.cost(),
            paid_with: call.paid_with.filter(|first| *first != call.id),
            cached_tokens: Some(call.usage.cached_tokens).filter(|tokens| *tokens > 0),
            cache_write_tokens: Some(call.usage.cache_write_tokens).filter(|tokens| *tokens > 0),
            id: call.id,
            model: call.model,
            status: call.state.as_str(),
            input_tokens: call.usage.input_tokens,
            output_tokens: call.usage.output_tokens,
            estimated: call.usage.estimated,
            settlement: call.settlement,
            created_at: rfc3339(call.created_ms),
        }
    }
}

farebox_kit::page_of!(DebtPage { debts: Debt });

/// A bundle, a node, a model or a top-up. It has the fields of its kind.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"kind": "bundle", "name": "default", "url": "https://pay.example.com/credits/purchase/default", "price": "0.015", "credits": 1000}))]
struct MeteredPrice {
    kind: String,
    name: String,
    url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    price: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    credits: Option<u32>,
    /// Credits for each method, in lower case. `*` is any other.
    #[serde(skip_serializing_if = "Option::is_none")]
    weights: Option<BTreeMap<String, u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cached_input_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_per_million: Option<Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_output_tokens: Option<u32>,
}

impl From<Metered> for MeteredPrice {
    fn from(listing: Metered) -> Self {
        let [bundle, node, model] = ["bundle", "rpc", "model"].map(|kind| listing.kind == kind);
        let apart =
            |micros| (micros != listing.input_per_million_micros).then(|| Usd::from_micros(micros));
        Self {
            kind: listing.kind,
            name: listing.name,
            url: listing.url,
            description: listing.description,
            price: bundle.then_some(Usd::from_micros(listing.price_micros)),
            credits: bundle.then_some(listing.credits),
            weights: node.then(|| listing.weights.into_iter().collect()),
            input_per_million: model.then_some(Usd::from_micros(listing.input_per_million_micros)),
            cached_input_per_million: apart(listing.cached_input_per_million_micros),
            cache_write_per_million: apart(listing.cache_write_per_million_micros),
            output_per_million: model
                .then_some(Usd::from_micros(listing.output_per_million_micros)),
            max_output_tokens: model.then_some(listing.max_output_tokens),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct PriceList {
    prices: Vec<MeteredPrice>,
}

async fn credits(meter: Arc<Meter>, caller: Principal, _: NoInput) -> Result<Credits, ApiError> {
    Ok(Credits {
        credits: meter.store.credits(caller.account()).await?,
        account: caller.account().to_owned(),
    })
}

async fn debts(
    meter: Arc<Meter>,
    caller: Principal,
    query: PageQuery,
) -> Result<DebtPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(meter.store.calls(caller.account().to_owned(), page).await?).into())
}

async fn prices(meter: Arc<Meter>, _: Principal, _: NoInput) -> Result<PriceList, ApiError> {
    let found = meter.context.peers.marketplace.find_metered(FindMeteredRequest::default()).await?;
    Ok(PriceList { prices: found.listings.into_iter().map(Into::into).collect() })
}
