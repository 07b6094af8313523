//! Someone else's facilitator, over HTTP.

use std::time::Duration;

use farebox_kit::{StartError, config::ChainConfig};
use farebox_wire::x402;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;

use crate::{
    cdp,
    http::{self, NoAnswer},
};

const MAX_ANSWER_BYTES: usize = 1024 * 1024;
const CHECK_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Supported,
    Verify(&'a str),
    Settle(&'a str),
}

pub struct Client {
    http: reqwest::Client,
    root: String,
    headers: HeaderMap,
    cdp: Option<cdp::Key>,
    network: String,
}

/// Why a facilitator cannot take payments.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    /// It stays so until the operator changes something.
    #[error("{0}")]
    Setup(String),
    #[error("it does not answer: {0}")]
    Down(String),
}

impl Client {
    /// None if the network has a relayer of its own.
    pub fn new(config: &ChainConfig) -> Result<Option<Self>, StartError> {
        let Some(url) = &config.facilitator else { return Ok(None) };
        let mut headers = HeaderMap::new();
        for (name, source) in &config.facilitator_headers {
            let problem = |problem: &str| {
                format!("facilitator_headers_env of {}: {name}: {problem}", config.id)
            };
            let value = source.read().map_err(|unset| problem(&unset))?;
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or_else(|| problem("is not a valid header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let cdp = config.cdp.as_ref().map(cdp::Key::read).transpose();
        let cdp = cdp.map_err(|problem| format!("cdp of {}: {problem}", config.id))?;
        let root = url.as_str().trim_end_matches('/').into();
        Ok(Some(Self { http: http::client(url)?, root, headers, cdp, network: config.id.clone() }))
    }

    /// The status and the body of the answer.
    pub async fn call(&self, route: Route<'_>) -> Result<(u16, Vec<u8>), NoAnswer> {
        let (method, path, json) = match route {
            Route::Supported => (Method::GET, "supported", None),
            Route::Verify(json) => (Method::POST, "verify", Some(json)),
            Route::Settle(json) => (Method::POST, "settle", Some(json)),
        };
        let url = format!("{}/{path}", self.root);
        let mut request = self.http.request(method.clone(), &url).headers(self.headers.clone());
        if let Some(json) = json {
            request = request.header(CONTENT_TYPE, "application/json").body(json.to_owned());
        }
        if let Some(key) = &self.cdp {
            let unsigned =
                || NoAnswer { sent: false, cause: "its token could not be signed".into() };
            request = request.bearer_auth(
                url.parse().ok().and_then(|url| key.token(&method, &url)).ok_or_else(unsigned)?,
            );
        }
        http::exchange(request, MAX_ANSWER_BYTES).await
    }

    /// Checks that it takes our credentials and our network, without making a payment.
    pub async fn check(&self) -> Result<(), Unfit> {
        // `/supported` is often public, so an empty `/verify` tries the credentials.
        let both =
            async { tokio::try_join!(self.call(Route::Supported), self.call(Route::Verify("{}"))) };
        let answers = tokio::time::timeout(CHECK_LIMIT, both).await;
        let answers = answers.map_err(|_| Unfit::Down("it is too slow".into()))?;
        let ((status, body), (verify_status, _)) =
            answers.map_err(|error| Unfit::Down(error.cause))?;
        if let Some(refusal) = [status, verify_status].into_iter().find_map(refusal_of_us) {
            return Err(Unfit::Setup(refusal));
        }
        let supported: Value = serde_json::from_slice(&body).unwrap_or_default();
        match status {
            _ if kind_for(&supported, x402::EXACT, &self.network).is_some() => Ok(()),
            429 | 500.. => Err(Unfit::Down(format!("/supported gave status {status}"))),
            _ if supported["kinds"].is_array() => Err(Unfit::Setup(format!(
                "/supported does not list the exact scheme of x402 version 2 on {}",
                self.network
            ))),
            _ => Err(Unfit::Setup(format!(
                "/supported gave status {status} and no list of kinds; check the URL"
            ))),
        }
    }
}

/// The entry of a `/supported` answer for `scheme` on `network`.
pub fn kind_for<'a>(supported: &'a Value, scheme: &str, network: &str) -> Option<&'a Value> {
    let covers = |listed: &str| {
        listed == network
            || listed.strip_suffix('*').is_some_and(|family| network.starts_with(family))
    };
    supported["kinds"].as_array()?.iter().find(|kind| {
        kind["network"].as_str().is_some_and(covers)
            && kind["scheme"] == scheme
            && kind["x402Version"] == 2
    })
}

/// What a status says about our account with a facilitator, if that is what it is about.
pub fn refusal_of_us(status: u16) -> Option<String> {
    let meaning = match status {
        401 => "it does not accept our credentials",
        402 => "it wants our account to have a payment method",
        403 => "it does not allow our account this call",
        _ => return None,
    };
    Some(format!("status {status}: {meaning}"))
}
