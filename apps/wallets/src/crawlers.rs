//! The operations under `/v1/wallets/crawlers`: the keys that tie a crawler to an org.

use std::sync::Arc;

use axum::http::Method;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_kit::{
    ApiError, Principal,
    operation::{ById, Operation},
    page::PageQuery,
    text,
};
use farebox_wire::{bot_auth, quote_token::thumbprint};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Registry, store::CrawlerKey};

const MAX_KEYS: u32 = 100;
const MAX_COMPONENTS: usize = 16;
const MAX_COMPONENT_BYTES: usize = 64;

pub fn operations() -> [Operation<Registry>; 3] {
    const ALL: &str = "/v1/wallets/crawlers";
    [
        Operation::new(Method::POST, ALL, create)
            .command(
                "wallets crawlers create",
                "Let a crawler's Web Bot Auth key pay from your balance",
            )
            .fails(409, "Another org has the key, or this one has 100."),
        Operation::new(Method::GET, ALL, list)
            .command("wallets crawlers list", "List your crawlers' keys"),
        Operation::new(Method::DELETE, "/v1/wallets/crawlers/{id}", delete)
            .command("wallets crawlers delete", "Stop a crawler's key from paying"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"publicKey": "JrQLj5P_89iXES9-vFgrIy29clF9CC_oPPsw3c5D0bs", "proof": ""}))]
struct CrawlerInput {
    /// The `x` of its Ed25519 JWK.
    public_key: String,
    /// Its signature of `farebox:link:<org id>:<publicKey>`, in base64url.
    proof: String,
    /// What each of its signatures must cover, such as `@path` or `crawler-max-price`.
    required_components: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U", "requiredComponents": ["@path"]}))]
struct Crawler {
    /// Its JWK thumbprint, which is the `keyid` of its signatures.
    id: String,
    required_components: Vec<String>,
}

impl From<CrawlerKey> for Crawler {
    fn from(key: CrawlerKey) -> Self {
        Self { id: key.id, required_components: key.required_components }
    }
}

farebox_kit::page_of!(CrawlerPage { crawlers: Crawler });

/// Base64 of either alphabet, with or without padding.
fn decode(typed: &str) -> Vec<u8> {
    URL_SAFE_NO_PAD
        .decode(typed.trim().trim_end_matches('=').replace('+', "-").replace('/', "_"))
        .unwrap_or_default()
}

async fn create(
    app: Arc<Registry>,
    caller: Principal,
    input: CrawlerInput,
) -> Result<Crawler, ApiError> {
    let public_key: [u8; 32] = decode(&input.public_key)
        .try_into()
        .map_err(|_| ApiError::invalid("publicKey: must be 32 bytes in base64url"))?;
    let message = format!("farebox:link:{}:{}", caller.scope(), URL_SAFE_NO_PAD.encode(public_key));
    if !bot_auth::is_signed(&public_key, message.as_bytes(), &decode(&input.proof)) {
        return Err(ApiError::invalid(format!("proof: must be the key's signature of {message}")));
    }
    let typed = input.required_components.unwrap_or_default();
    if typed.len() > MAX_COMPONENTS {
        return Err(ApiError::invalid(format!(
            "requiredComponents: the limit is {MAX_COMPONENTS}"
        )));
    }
    let component =
        |name: &String| text::line("requiredComponents", &name.to_lowercase(), MAX_COMPONENT_BYTES);
    let required_components = typed.iter().map(component).collect::<Result<_, _>>()?;
    let key = CrawlerKey {
        id: thumbprint(&public_key),
        org: caller.scope().to_owned(),
        public_key,
        required_components,
    };
    match app.store.add_crawler(key.clone(), MAX_KEYS).await? {
        true => Ok(key.into()),
        false => {
            Err(ApiError::conflict(format!("another org has this key, or yours has {MAX_KEYS}")))
        }
    }
}

async fn list(
    app: Arc<Registry>,
    caller: Principal,
    query: PageQuery,
) -> Result<CrawlerPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.crawlers(caller.scope().to_owned(), page).await?).into())
}

async fn delete(app: Arc<Registry>, caller: Principal, input: ById) -> Result<Crawler, ApiError> {
    let key = app.store.remove_crawler(caller.scope().to_owned(), input.id).await?;
    key.map(Crawler::from).ok_or_else(|| ApiError::not_found("crawler"))
}
