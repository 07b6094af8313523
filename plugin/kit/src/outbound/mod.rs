//! Requests to addresses that publishers choose.

mod guard;
mod idle;
mod vouch;

use std::{error::Error, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, Version, header},
    response::Response,
};
pub use farebox_enforce::internal::{failed, timed_out};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use url::Url;

use self::idle::IdleLimited;
pub use self::{
    guard::{Forbidden, Guard},
    vouch::vouch,
};
pub use crate::urls::{base_url, http_url};
use crate::{ApiError, Config, Paid, server::MAX_HEAD_BYTES};

/// The upstream that is a small handler inside Farebox.
pub const HELLO: &str = "builtin:hello";

/// Shorter than the 5 seconds after which common servers close an idle connection.
pub const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// With our own headers, a head of this size still fits between the host's processes.
const MAX_ANSWER_HEAD_BYTES: usize = 96 * 1024;

/// What [`HELLO`] answers.
pub fn hello(paid: Option<&Paid>) -> serde_json::Value {
    let settlement = paid.map_or("", |paid| &paid.settlement_id);
    serde_json::json!({"message": "hello", "settlement": settlement})
}

/// Whether `url` names this machine, so that no proxy should carry requests to it.
pub fn is_local(url: &Url) -> bool {
    matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]"))
}

/// Removes the headers that describe one connection, which a proxy must not pass on.
pub fn remove_hop_headers(headers: &mut HeaderMap) {
    let named = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> =
        named.flat_map(|names| names.split(',')).map(|name| name.trim().to_lowercase()).collect();
    crate::identity::remove_headers(headers, |name| {
        is_hop_header(name) || named.iter().any(|n| n == name)
    });
}

/// Whether a header of this name always describes one connection.
pub fn is_hop_header(name: &str) -> bool {
    name.starts_with("proxy")
        || matches!(
            name,
            "connection"
                | "keep-alive"
                | "te"
                | "trailer"
                | "transfer-encoding"
                | "upgrade"
                | "expect"
        )
}

/// An HTTP client that obeys `allow_upstreams`, sends paths unchanged and follows no redirect.
#[derive(Clone)]
pub struct Outbound {
    client: Client<HttpsConnector<HttpConnector<Guard>>, Body>,
    guard: Guard,
    head_timeout: Duration,
    idle_timeout: Duration,
}

impl Outbound {
    pub fn new(config: &Config) -> Result<Self, rustls::Error> {
        let guard = Guard::allowing(&config.gateway.allow_upstreams);
        let mut tcp = HttpConnector::new_with_resolver(guard.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(config.gateway.connect_timeout_ms.duration()));
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(crate::tls::client()?).https_or_http();
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_HEAD_BYTES as usize)
            .build(connector.enable_http1().wrap_connector(tcp));
        let head_timeout = config.x402.handler_timeout_ms.duration();
        Ok(Self {
            client,
            guard,
            head_timeout,
            idle_timeout: config.gateway.idle_timeout_ms.duration(),
        })
    }

    /// Changes how long the upstream may take to start its answer.
    pub fn head_timeout(self, head_timeout: Duration) -> Self {
        Self { head_timeout, ..self }
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// Sends a request with an absolute URI, and streams the answer.
    pub async fn send(&self, mut request: Request) -> Result<Response, ApiError> {
        // The connector does not ask the resolver about a literal address.
        self.guard.check_literal(request.uri().host().unwrap_or(""))?;
        *request.version_mut() = Version::HTTP_11;
        match tokio::time::timeout(self.head_timeout, self.client.request(request)).await {
            Ok(Ok(mut response)) => {
                check_head(response.headers_mut())?;
                Ok(response.map(|body| Body::new(IdleLimited::new(body, self.idle_timeout))))
            }
            Ok(Err(error)) => Err(unreachable(&error)),
            Err(_) => Err(timed_out()),
        }
    }
}

/// Makes sure that an upstream's head can be passed on.
fn check_head(headers: &mut HeaderMap) -> Result<(), ApiError> {
    // The chunks decide the length, and a client would believe this header instead.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if bytes <= MAX_ANSWER_HEAD_BYTES { Ok(()) } else { Err(head_too_large()) }
}

fn head_too_large() -> ApiError {
    let message = format!("the upstream's headers are over {MAX_ANSWER_HEAD_BYTES} bytes");
    ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", message)
}

/// The innermost reason for a failed request.
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}

fn unreachable(error: &(dyn Error + 'static)) -> ApiError {
    let root = root_cause(error);
    if root.is::<Forbidden>() {
        return Forbidden.into();
    }
    if root.downcast_ref().is_some_and(hyper::Error::is_parse_too_large) {
        return head_too_large();
    }
    tracing::warn!(cause = %root, "an upstream failed");
    failed()
}
