//! The headers that say who is calling.

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, request::Parts};

use crate::{ApiError, Principal};

/// An API key, for a request whose `Authorization` belongs to the upstream.
pub const KEY: HeaderName = HeaderName::from_static("farebox-key");
/// A SuperAdmin names another org here to inspect it.
pub const ORG_ID: HeaderName = HeaderName::from_static("x-org-id");
/// The org that paid, as an upstream sees it.
pub const PAYER: HeaderName = HeaderName::from_static("x-farebox-payer");
/// The address that signed, as an upstream sees it.
pub const FROM: HeaderName = HeaderName::from_static("x-farebox-from");
/// The settlement id, for the upstream and for the buyer.
pub const SETTLEMENT: HeaderName = HeaderName::from_static("x-farebox-settlement");
/// The most that may be charged, as an upstream sees it, in US dollars.
pub const MAXIMUM: HeaderName = HeaderName::from_static("x-farebox-maximum");
/// What an upstream charges of that, in a header or a trailer.
pub const CHARGE: HeaderName = HeaderName::from_static("x-farebox-charge");

/// The buyer's network address, from the edge to an app.
pub const CLIENT: HeaderName = HeaderName::from_static("x-farebox-client");

/// From the edge to an app: the buyer's connection has TLS.
pub const SECURE: HeaderName = HeaderName::from_static("x-farebox-secure");
/// From the edge to the gateway: the origin of the site that the buyer asked for.
pub const SITE: HeaderName = HeaderName::from_static("x-farebox-site");
/// From the edge to an app: the address of the wallet that has signed in.
pub const WALLET: HeaderName = HeaderName::from_static("x-farebox-wallet");
/// From the edge to the console, on [`HEALTH_PAGE`]: what `GET /v1/apps` would answer.
pub const APPS: HeaderName = HeaderName::from_static("x-farebox-apps");
pub const HEALTH_PAGE: &str = "/console/admin";
/// From the edge to the gateway in a child, which does not get `Host`: its value.
pub const HOST: HeaderName = HeaderName::from_static("x-farebox-host");
/// From the edge to the gateway: the token in `Authorization: Bearer` is none of ours.
pub const FOREIGN_TOKEN: HeaderName = HeaderName::from_static("x-farebox-foreign-token");
/// From the edge to the metering app, below [`MODELS_PATH`]: the caller's key or token is bad.
pub const BAD_KEY: HeaderName = HeaderName::from_static("x-farebox-bad-key");
pub const MODELS_PATH: &str = "/ai/";
/// From the edge to the gateway: the request came with [`KEY`].
pub const HAD_KEY: HeaderName = HeaderName::from_static("x-farebox-had-key");
/// Between the edge and the gateway: the body is one direction of a WebSocket.
pub const UPGRADE: HeaderName = HeaderName::from_static("x-farebox-upgrade");
/// From the gateway to the edge: the answer has its upstream's CORS policy.
pub const OWN_CORS: HeaderName = HeaderName::from_static("x-farebox-own-cors");
/// The name of the console's cookie, which no upstream may set.
pub const SESSION_COOKIE: &str = "farebox_console";
/// `failed`, on an answer that did not count as a delivery.
pub const DELIVERY: HeaderName = HeaderName::from_static("x-farebox-delivery");

/// The API key in `Farebox-Key`, or else in `Authorization: Bearer`.
pub fn api_key(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    Ok(own_key(headers)?.or(bearer(headers)?))
}

/// The key in `Farebox-Key`. It may be written as it would be in `Authorization`.
pub fn own_key(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    let keys = headers.get_all(KEY).iter().map(|value| value.to_str().unwrap_or("").trim());
    only(keys.map(|key| key.strip_prefix("Bearer ").unwrap_or(key)))
}

/// Whether some text holds what looks like one of our API keys, good or bad.
pub fn is_like_key(text: &str) -> bool {
    text.split([' ', '=', '"', ':']).any(|word| word.starts_with("fbx_"))
}

/// The token in `Authorization: Bearer`. Another scheme has none.
pub fn bearer(headers: &HeaderMap) -> Result<Option<&str>, ApiError> {
    let keys = headers.get_all(header::AUTHORIZATION).iter().filter_map(|value| {
        let (scheme, key) = value.as_bytes().split_at_checked(6)?;
        scheme.eq_ignore_ascii_case(b"bearer").then(|| str::from_utf8(key).unwrap_or("").trim())
    });
    only(keys)
}

fn only<'a>(mut keys: impl Iterator<Item = &'a str>) -> Result<Option<&'a str>, ApiError> {
    match (keys.next(), keys.next()) {
        (key, None) => Ok(key),
        _ => Err(several_keys()),
    }
}

pub fn several_keys() -> ApiError {
    ApiError::unauthorized("send one API key, not several")
}

/// The address that the edge found behind a request. It is empty outside the host, where anyone
/// could set the header.
pub fn client(headers: &HeaderMap, behind_edge: bool) -> String {
    let client =
        headers.get(CLIENT).filter(|_| behind_edge).and_then(|client| client.to_str().ok());
    client.unwrap_or_default().to_owned()
}

/// The signed-in wallet that the edge found, for an app inside the host.
pub fn wallet(headers: &HeaderMap) -> Option<Principal> {
    let wallet = headers.get(WALLET)?.to_str().ok()?.to_owned();
    Some(Principal { wallet: Some(wallet), ..Principal::default() })
}

/// The org of the request's API key, or else its signed-in wallet.
pub fn account_holder(head: &Parts) -> Result<Principal, ApiError> {
    let keyed = head.extensions.get::<Principal>().cloned();
    keyed.or_else(|| wallet(&head.headers)).ok_or_else(no_key)
}

/// Refuses a caller who may buy nothing.
pub fn check_payer(caller: &Principal) -> Result<(), ApiError> {
    match caller {
        Principal { read_only: true, .. } => Err(ApiError::forbidden("this API key can only read")),
        Principal { suspended: true, .. } => Err(suspended()),
        _ => Ok(()),
    }
}

/// The answer to an org that the operator has suspended.
pub fn suspended() -> ApiError {
    let message = "the operator has suspended this org, so it cannot buy or be paid out";
    ApiError::new(StatusCode::FORBIDDEN, "org_suspended", message)
}

pub fn no_key() -> ApiError {
    ApiError::unauthorized("send an API key as `Authorization: Bearer KEY`")
}

/// The answer to a key that resolves to nobody.
pub fn bad_key() -> ApiError {
    ApiError::unauthorized("the API key is unknown or revoked, or the access token has expired")
}

/// Makes a request one to a site. Express believes the first `X-Forwarded-Host`, so no other stays.
#[doc(hidden)]
pub fn put_on_site(headers: &mut HeaderMap, (authority, origin): (HeaderValue, HeaderValue)) {
    headers.insert("x-forwarded-host", authority);
    headers.insert(SITE, origin);
}

/// Removes the headers that `unwanted` picks. It sees `_` as `-`, as CGI-style servers do.
pub fn remove_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let picked = |name: &&HeaderName| match name.as_str() {
        name if name.contains('_') => unwanted(&name.replace('_', "-")),
        name => unwanted(name),
    };
    for name in headers.keys().filter(picked).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Whether only Farebox may set a header of this name.
pub fn is_identity_header(name: &str) -> bool {
    name.starts_with("x-farebox-") || name == ORG_ID || name == KEY || name == "x-user-id"
}
