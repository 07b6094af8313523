//! A wallet signs a message, and gets a short-lived access token and a token to refresh it.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use farebox_kit::{
    ApiError, Clock, Context, Principal,
    clock::rfc3339,
    config::SignInConfig,
    ids,
    operation::{Access, Operation},
};
use farebox_wire::{networks::Family, quote_token::Key, sign_in::SignIn};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Directory,
    store::{Nonce, hash},
};

/// How far a message's Issued At may be from now.
const FRESH_MS: i64 = 5 * 60 * 1000;
const MAX_RECENT: u32 = 1_000_000;
const ACCESS: &str = "at+jwt";
const REFRESH: &str = "rt+jwt";

pub fn operations() -> [Operation<Directory>; 3] {
    [
        Operation::new(Method::GET, "/v1/iam/messages", message)
            .command("iam messages get", "Get a message for a wallet to sign in with")
            .access(Access::Public),
        Operation::new(Method::POST, "/v1/iam/sessions", sign_in)
            .command("iam sessions create", "Sign in with a wallet's signed message")
            .fails(429, "A million wallets have signed in within ten minutes.")
            .access(Access::Public),
        Operation::new(Method::POST, "/v1/iam/sessions/refresh", refresh)
            .command("iam sessions refresh", "Get a new access token for a wallet")
            .access(Access::Public),
    ]
}

/// Signs and checks the tokens. They are not stored, so one is good until it expires.
pub struct Tokens {
    key: Key,
    origin: String,
    lives: SignInConfig,
    clock: Clock,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    iat: i64,
    exp: i64,
}

impl Tokens {
    pub fn new(seed: &[u8; 32], context: &Context) -> Self {
        Self {
            key: Key::new(seed),
            origin: context.public_url.clone(),
            lives: context.config.sign_in.clone(),
            clock: context.clock.clone(),
        }
    }

    /// The address that a live access token is for.
    pub fn wallet_of(&self, token: &str) -> Option<String> {
        self.read(ACCESS, token)
    }

    fn read(&self, kind: &str, token: &str) -> Option<String> {
        let claims: Claims = self.key.verify(kind, token)?;
        (self.clock.wall_ms() < claims.exp * 1000).then_some(claims.sub)
    }

    /// A token, and when it expires.
    fn issue(&self, kind: &str, address: &str, life_ms: u64) -> (String, i64) {
        let iat = self.clock.wall_ms() / 1000;
        let claims = Claims {
            iss: self.origin.clone(),
            sub: address.to_owned(),
            iat,
            exp: iat + life_ms.div_ceil(1000) as i64,
        };
        (self.key.sign(kind, &claims), claims.exp * 1000)
    }

    fn session(&self, address: String, refresh_token: String) -> Session {
        let (access_token, expires_ms) = self.issue(ACCESS, &address, self.lives.access_ms.0);
        Session { address, access_token, expires_at: rfc3339(expires_ms), refresh_token }
    }

    fn domain(&self) -> &str {
        self.origin.split('/').nth(2).unwrap_or_default()
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"address": "0x857b06519E91e3A54538791bDbb0E22373e36b66"}))]
struct MessageQuery {
    /// An EVM or Solana address.
    address: String,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"message": "pay.example.com wants you to sign in with your Ethereum account:\n..."}))]
struct SignInMessage {
    /// Sign it within five minutes.
    message: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"message": "pay.example.com wants you to sign in with your Ethereum account:\n...", "signature": "0x..."}))]
struct SignedMessage {
    /// An EIP-4361 message, or its Solana form.
    message: String,
    /// Its EIP-191 signature in hex, or for Solana its Ed25519 signature in base58.
    signature: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"refreshToken": "eyJ..."}))]
struct Refresh {
    /// The one that signing in gave.
    refresh_token: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "address": "0x857b06519E91e3A54538791bDbb0E22373e36b66",
    "accessToken": "eyJ...",
    "expiresAt": "2026-01-15T09:45:00Z",
    "refreshToken": "eyJ...",
}))]
struct Session {
    address: String,
    /// A JWT, to send as `Authorization: Bearer`.
    access_token: String,
    expires_at: String,
    refresh_token: String,
}

async fn message(
    app: Arc<Directory>,
    _: Principal,
    input: MessageQuery,
) -> Result<SignInMessage, ApiError> {
    let address = Family::of_address(input.address.trim()).address(&input.address);
    let message = SignIn {
        domain: app.tokens.domain().to_owned(),
        address: address.map_err(|problem| ApiError::invalid(format!("address: {problem}")))?,
        uri: app.tokens.origin.clone(),
        nonce: ids::new_secret(""),
        issued_at: Timestamp::from_second(app.clock.wall_ms() / 1000).unwrap_or_default(),
        expires_at: None,
        not_before: None,
    };
    Ok(SignInMessage { message: message.to_string() })
}

async fn sign_in(
    app: Arc<Directory>,
    _: Principal,
    input: SignedMessage,
) -> Result<Session, ApiError> {
    let message = SignIn::parse(&input.message)
        .map_err(|problem| ApiError::invalid(format!("message: {problem}")))?;
    let (tokens, now_ms) = (&app.tokens, app.clock.wall_ms());
    if !message.domain.eq_ignore_ascii_case(tokens.domain()) {
        return Err(ApiError::unauthorized(format!(
            "message: its domain must be {}",
            tokens.domain()
        )));
    }
    if (message.issued_at.as_millisecond() - now_ms).abs() > FRESH_MS
        || message.expires_at.is_some_and(|at| at.as_millisecond() <= now_ms)
        || message.not_before.is_some_and(|at| at.as_millisecond() > now_ms)
    {
        return Err(ApiError::unauthorized(format!(
            "message: it must be issued within five minutes of {}, and valid then",
            rfc3339(now_ms)
        )));
    }
    if !message.is_signed(&input.message, input.signature.trim()) {
        return Err(ApiError::unauthorized("signature: the address did not sign this message"));
    }
    let nonce = hash(&format!("{} {}", message.address, message.nonce));
    match app.store.spend_nonce(nonce, now_ms, now_ms + 2 * FRESH_MS, MAX_RECENT).await? {
        Nonce::Fresh => {
            let (refresh_token, _) =
                tokens.issue(REFRESH, &message.address, tokens.lives.refresh_ms.0);
            Ok(tokens.session(message.address, refresh_token))
        }
        Nonce::Used => {
            Err(ApiError::unauthorized("message: its nonce has been used; sign a new one"))
        }
        Nonce::TooMany => Err(ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too_many_sign_ins",
            "try again in a few minutes",
        )),
    }
}

async fn refresh(app: Arc<Directory>, _: Principal, input: Refresh) -> Result<Session, ApiError> {
    let token = input.refresh_token.trim();
    let address = app.tokens.read(REFRESH, token);
    let address = address.ok_or_else(|| {
        ApiError::unauthorized("refreshToken: it is unknown or has expired; sign in again")
    })?;
    Ok(app.tokens.session(address, token.to_owned()))
}
