//! `POST /v1/x402/vouchers`: approves the price that a 402 page has shown. The console calls it.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{ApiError, Principal, ids, operation::Operation};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    claim::seal::{ShownPrice, Voucher, url_digest},
    flow::Flow,
};

/// As long as a signature is valid.
const LIFE_MS: i64 = 300_000;

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::POST, "/v1/x402/vouchers", create)
        .command("x402 vouchers create", "Let a browser pay for one page from your balance")
        .fails(403, "The API key can only read, or its org is suspended.")
        .paying()
        .own_org_only()
}

/// The fields of the link on a 402 page.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"listing": "lst_8f3a61c2d04b97e5a1f0", "url": "https://pay.example.com/r/forecasts", "max": "0.01", "seal": "..."}))]
struct VoucherInput {
    /// The listing's id.
    listing: String,
    /// The page that is to be bought.
    url: String,
    /// The most to pay, in US dollars.
    max: Usd,
    /// What proves that the page showed these three.
    seal: String,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"url": "https://pay.example.com/r/forecasts#voucher..."}))]
struct VoucherLink {
    /// The first browser to open this within five minutes pays, once.
    url: String,
}

async fn create(
    flow: Arc<Flow>,
    caller: Principal,
    input: VoucherInput,
) -> Result<VoucherLink, ApiError> {
    let (VoucherInput { listing, url, max, seal: tag }, seal) = (input, &flow.ways.seal);
    let shown = ShownPrice { listing, url, max };
    // A publisher's own service states its URL, and a browser is about to be sent there.
    let is_web = ["http://", "https://"].iter().any(|scheme| shown.url.starts_with(scheme));
    if !(is_web && seal.is_tag_of(&shown, &tag)) {
        return Err(ApiError::invalid(
            "this link is not one that a price page gave; open that page again",
        ));
    }
    let voucher = Voucher {
        org: caller.org,
        key_id: caller.key_id,
        listing: shown.listing,
        url: url_digest(&shown.url),
        max,
        nonce: ids::new_secret(""),
        expires_ms: flow.now().wall_ms + LIFE_MS,
    };
    Ok(VoucherLink { url: format!("{}#{}", shown.url, seal.close(&voucher)) })
}
