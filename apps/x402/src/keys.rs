//! The keys that sign quotes and bind challenges, their rotation, and the JWKS.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::State,
    http::{Method, header},
    response::IntoResponse,
    routing::get,
};
use farebox_kit::{
    ApiError, Context, Principal,
    db::StoreError,
    operation::{Access, NoInput, Operation},
};
use farebox_plane::Unavailable;
use farebox_wire::quote_token::{self, JWKS_PATH};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{flow::Flow, store::Quotes};

const REREAD_MS: i64 = 500;
/// A new key is published for this long before it signs, so that every replica knows it by then.
const NOTICE_MS: i64 = 2_000;

pub struct Key {
    pub quotes: quote_token::Key,
    /// For the HMAC of Payment authentication.
    pub binding: Vec<u8>,
    created_ms: i64,
}

impl Key {
    fn new(seed: [u8; 32], created_ms: i64) -> Self {
        let derive =
            |purpose: &str| Sha256::new().chain_update(purpose).chain_update(seed).finalize();
        Self {
            quotes: quote_token::Key::new(&derive("quotes").into()),
            binding: derive("binding").to_vec(),
            created_ms,
        }
    }
}

/// The keys that verify, newest first, and which of them signs.
pub struct Live {
    pub all: Vec<Key>,
    signing: usize,
}

impl Live {
    pub fn signing(&self) -> &Key {
        &self.all[self.signing]
    }
}

pub struct Keyring {
    pub store: Arc<dyn Quotes>,
    read: Mutex<Option<(i64, Arc<Live>)>>,
    context: Context,
}

impl Keyring {
    pub async fn open(store: Arc<dyn Quotes>, context: &Context) -> Result<Self, StoreError> {
        store.add_key(rand::random(), context.clock.wall_ms(), true).await?;
        Ok(Self { store, read: Mutex::default(), context: context.clone() })
    }

    pub async fn live(&self) -> Result<Arc<Live>, Unavailable> {
        let (asked_ms, now_ms) = (self.context.clock.steady_ms(), self.context.clock.wall_ms());
        if let Some((_, live)) =
            self.read.lock().as_ref().filter(|(at_ms, _)| asked_ms < at_ms + REREAD_MS)
        {
            return Ok(live.clone());
        }
        let mut all: Vec<_> = self
            .store
            .keys()
            .await?
            .into_iter()
            .map(|(seed, created_ms)| Key::new(seed, created_ms))
            .collect();
        let oldest = all
            .len()
            .checked_sub(1)
            .ok_or_else(|| Unavailable::new("x402", "it has no key for quotes"))?;
        let first_older_than = |age_ms: i64| {
            all.iter().position(|key| key.created_ms + age_ms <= now_ms).unwrap_or(oldest)
        };
        let (signing, last) = (
            first_older_than(NOTICE_MS),
            first_older_than(
                NOTICE_MS + REREAD_MS + self.context.config.quotes.rotation_ms.0 as i64,
            ),
        );
        all.truncate(last + 1);
        let live = Arc::new(Live { all, signing });
        *self.read.lock() = Some((asked_ms, live.clone()));
        Ok(live)
    }
}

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
    let (keys, seed, now_ms) = (flow.keys()?, rand::random(), flow.now().wall_ms);
    keys.store.add_key(seed, now_ms, false).await?;
    keys.read.lock().take();
    Ok(QuoteKey { kid: Key::new(seed, now_ms).quotes.id })
}

pub fn routes(flow: &Arc<Flow>) -> Router {
    Router::new().route(JWKS_PATH, get(jwks)).with_state(flow.clone())
}

async fn jwks(State(flow): State<Arc<Flow>>) -> Result<impl IntoResponse, ApiError> {
    let keys: Vec<_> = flow.keys()?.live().await?.all.iter().map(|key| key.quotes.jwk()).collect();
    Ok(([(header::CACHE_CONTROL, "max-age=1")], Json(json!({"keys": keys}))))
}
