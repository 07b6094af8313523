//! The rail's signing keys: rotating those for quotes, and publishing them and the one for receipts.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{Method, header},
    response::IntoResponse,
    routing::get,
};
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, NoInput, Operation},
};
use farebox_wire::{quote_token::JWKS_PATH, x402::offer_receipt::Issuer};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::flow::Flow;

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::POST, "/v1/x402/quote-keys", rotate)
        .command("x402 keys rotate", "Start signing quotes with a new key")
        .access(Access::SuperAdmin)
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"kid": "poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U"}))]
struct QuoteKey {
    /// It is published now, and signs from two seconds on.
    kid: String,
}

async fn rotate(flow: Arc<Flow>, _: Principal, _: NoInput) -> Result<QuoteKey, ApiError> {
    Ok(QuoteKey { kid: flow.ways.dialects.tokens.keys.rotate().await? })
}

pub fn routes(flow: &Arc<Flow>) -> Router {
    Router::new().route(JWKS_PATH, get(jwks)).with_state(flow.clone())
}

async fn jwks(State(flow): State<Arc<Flow>>) -> Result<impl IntoResponse, ApiError> {
    let keys: Vec<_> = flow
        .ways
        .dialects
        .tokens
        .keys
        .live()
        .await?
        .all
        .iter()
        .map(|key| key.quotes.jwk())
        .collect();
    Ok(([(header::CACHE_CONTROL, "max-age=1")], Json(json!({"keys": keys}))))
}

/// The `did:web` document of this origin, which says that the key of its receipts is its own.
pub fn did_routes(issuer: &Issuer, public_url: &str) -> Router {
    let authority = public_url.split('/').nth(2).unwrap_or_default();
    let id = format!("did:web:{}", authority.replace(':', "%3A"));
    let key = format!("{id}#receipts");
    let document = json!({
        "@context": ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/multikey/v1"],
        "id": id,
        "alsoKnownAs": [issuer.did()],
        "verificationMethod": [{"id": key, "type": "Multikey", "controller": id, "publicKeyMultibase": issuer.public}],
        "assertionMethod": [key],
    });
    Router::new().route("/.well-known/did.json", get(async move || Json(document)))
}
