//! The one shape of an HTTP error.

use std::borrow::Cow;

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use farebox_plane::{Unavailable, rail::Refusal};
use serde::{Deserialize, Serialize};

use crate::{db::StoreError, server};

/// The code of a refusal for want of room.
pub const OVERLOADED: &str = "overloaded";

/// Why a request failed.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(example = json!({"error": "invalid_request", "message": "price: an amount cannot be negative"}))]
#[non_exhaustive]
pub struct ErrorBody {
    /// A stable code for programs.
    #[schema(value_type = String)]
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
    pub status: StatusCode,
    pub body: ErrorBody,
    pub retry_after_secs: Option<u32>,
}

impl ApiError {
    pub fn new(
        status: StatusCode,
        code: impl Into<Cow<'static, str>>,
        message: impl Into<String>,
    ) -> Self {
        let (error, message) = (code.into(), message.into());
        let body = ErrorBody { error, message, settlement: None, tx_hash: None };
        Self { status, body, retry_after_secs: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    /// Also the answer for what belongs to someone else, so that its existence stays private.
    pub fn not_found(thing: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("no such {thing}"))
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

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

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Unavailable::from(error).into()
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = Response::new(serde_json::to_vec(&self.body).unwrap_or_default().into());
        // With room for a challenge and for what the edge adds.
        (*response.status_mut(), *response.headers_mut()) =
            (self.status, HeaderMap::with_capacity(8));
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if self.body.error == OVERLOADED {
            headers.insert(server::REST, HeaderValue::from_static("1"));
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
