//! The one shape of an HTTP error.

use std::borrow::Cow;

use axum::{
    body::Body,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use farebox_plane::{Unavailable, rail::Refusal};
use serde::{Deserialize, Serialize};

/// The code of a refusal for want of room.
pub const OVERLOADED: &str = "overloaded";
/// Marks a refusal for overload. Its connection's next request waits out the `Retry-After`, so
/// that buyers who retry at once take no time from those being served.
pub const REST: HeaderName = HeaderName::from_static("x-farebox-rest");

/// Why a request failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "openapi", schema(example = json!({"error": "invalid_request", "message": "price: an amount cannot be negative"})))]
#[non_exhaustive]
pub struct ErrorBody {
    /// A stable code for programs.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub error: Cow<'static, str>,
    /// The cause, for people.
    pub message: String,
    /// The settlement that the error is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settlement: Option<String>,
    /// The transaction that a payment in doubt is waiting for.
    #[serde(default, rename = "txHash", skip_serializing_if = "Option::is_none")]
    pub tx_hash: Option<String>,
}

/// An error answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", body.message)]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status.
    pub status: StatusCode,
    /// What is sent as JSON.
    pub body: ErrorBody,
    /// The value of `Retry-After`.
    pub retry_after_secs: Option<u32>,
}

impl ApiError {
    /// An error with any status and code.
    pub fn new(
        status: StatusCode,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        let (error, message) = (code.into(), message.into());
        Self::with_body(status, ErrorBody { error, message, settlement: None, tx_hash: None })
    }

    /// An error that was read from an answer.
    pub fn with_body(status: StatusCode, body: ErrorBody) -> Self {
        Self { status, body, retry_after_secs: None }
    }

    /// 400.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// 401.
    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    /// 403.
    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// 404. It is also the answer for what belongs to someone else, so that its existence stays private.
    pub fn not_found(thing: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("no such {thing}"))
    }

    /// 409.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    /// 503, to be retried after a second.
    pub fn unavailable(message: impl Into<String>) -> Self {
        let error = Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message);
        Self { retry_after_secs: Some(1), ..error }
    }
}

impl From<Unavailable> for ApiError {
    fn from(outage: Unavailable) -> Self {
        tracing::warn!(app = outage.app, cause = outage.cause, "failing closed");
        Self::unavailable(format!("the {} app is off or not answering; try again", outage.app))
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let mut error = Self::new(status_of(refusal.status), refusal.reason, refusal.message);
        error.retry_after_secs = refusal.retry_after_secs;
        error.body.settlement = refusal.settlement_id;
        error.body.tx_hash = refusal.tx_hash;
        error
    }
}

/// A status from the plane.
pub(crate) fn status_of(code: u32) -> StatusCode {
    let status = u16::try_from(code).ok().and_then(|code| StatusCode::from_u16(code).ok());
    status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE)
}

/// The answer when an upstream took too long.
pub fn timed_out() -> ApiError {
    ApiError::new(
        StatusCode::GATEWAY_TIMEOUT,
        "upstream_timeout",
        "the upstream did not answer in time",
    )
}

/// The answer when an upstream gave none.
pub fn failed() -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", "the upstream gave no usable answer")
}

pub(crate) fn panicked() -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", "the handler panicked")
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response =
            self.respond_with(serde_json::to_vec(&self.body).unwrap_or_default().into());
        if self.status.is_server_error() {
            response.extensions_mut().insert(OwnFailure(self.body.message));
        }
        response
    }
}

/// Marks an answer as our own, and not an upstream's with the same status.
#[derive(Clone)]
struct OwnFailure(String);

pub(crate) const BROKE_OFF: &str = "the upstream's answer broke off";
pub(crate) const BUYER_LEFT: &str = "the buyer left before the upstream was called";

/// Why an answer is no delivery.
pub(crate) fn cause_of(failure: &Response) -> String {
    let own = failure.extensions().get::<OwnFailure>().map(|own| own.0.clone());
    own.unwrap_or_else(|| format!("the upstream answered {}", failure.status()))
}

impl ApiError {
    /// Its status and headers, on any body.
    pub(crate) fn respond_with(&self, body: Body) -> Response {
        let mut response = Response::new(body);
        // With room for a challenge and for what the edge adds.
        (*response.status_mut(), *response.headers_mut()) =
            (self.status, HeaderMap::with_capacity(8));
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.body.error == OVERLOADED {
            headers.insert(REST, HeaderValue::from_static("1"));
        }
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if let Some(seconds) = self.retry_after_secs {
            headers.insert(header::RETRY_AFTER, seconds.into());
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
