//! Reads a request's body, within limits of size and time.

use std::time::Duration;

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use crate::ApiError;

/// The limit unless another is set.
pub const DEFAULT_MAX_BODY_BYTES: usize = 8 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a whole request body of at most `max_bytes`.
pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    let too_large = || {
        let message = format!("the body is over the limit of {max_bytes} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    };
    if body.is_end_stream() {
        return Ok(Bytes::new());
    }
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    match Box::pin(tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, max_bytes).collect()))
        .await
    {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(ApiError::invalid("the body was cut short")),
        Err(_) => Err(ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "timeout",
            "the body took too long to arrive",
        )),
    }
}
