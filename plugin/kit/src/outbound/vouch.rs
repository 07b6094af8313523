//! The headers that Farebox adds to each request to an upstream.

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use farebox_plane::Upstream;

use crate::{ApiError, Paid, identity};

const VIA: &str = "1.1 farebox";
/// A listing can name Farebox itself as its upstream. This ends the loop.
const MAX_HOPS: usize = 3;

/// Adds this hop to `Via`, who paid, and the publisher's secret header.
pub fn vouch(
    headers: &mut HeaderMap,
    upstream: &Upstream,
    paid: Option<&Paid>,
) -> Result<(), ApiError> {
    let earlier = headers.get_all(header::VIA).iter().filter_map(|hops| hops.to_str().ok());
    let hops = earlier.chain([VIA]).collect::<Vec<_>>().join(", ");
    if hops.matches(VIA).count() > MAX_HOPS {
        let message = "the upstream leads back to Farebox";
        return Err(ApiError::new(StatusCode::LOOP_DETECTED, "loop_detected", message));
    }
    farebox_plane::trace::inject(headers);
    let mut add = |name: HeaderName, value: &str| {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    };
    add(header::VIA, &hops);
    if let Some(paid) = paid {
        add(identity::SETTLEMENT, &paid.settlement_id);
        add(identity::FROM, &paid.from);
        add(identity::PAYER, paid.payer.as_deref().unwrap_or(&paid.from));
        if paid.is_maximum() {
            add(identity::MAXIMUM, &paid.amount.to_string());
            // Some servers send a trailer only to a client that says it reads them.
            add(header::TE, "trailers");
        }
    }
    if let Some(secret) = &upstream.secret_header
        && let Ok(name) = secret.name.parse()
    {
        add(name, &secret.value);
    }
    Ok(())
}
