//! Passes a request to its upstream, and streams the answer back.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::Response,
};
use farebox_kit::{
    ApiError, Paid, identity,
    outbound::{Forbidden, Outbound, remove_hop_headers},
};
use url::Url;

use crate::{Route, target};

const VIA: &str = "1.1 farebox";
/// A listing can name the gateway itself as its upstream. This ends the loop.
const MAX_HOPS: usize = 3;

/// What an upstream never sees: the buyer's credentials, and ways to act as a dearer method or path.
const WITHHELD: [&str; 10] = [
    "authorization",
    "payment-signature",
    "x-payment",
    "host",
    "content-length",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

pub async fn forward(
    outbound: &Outbound,
    route: &Route,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    if head.headers.get_all(header::VIA).iter().filter(|via| *via == VIA).count() >= MAX_HOPS {
        return Err(ApiError::new(
            StatusCode::LOOP_DETECTED,
            "loop_detected",
            "the upstream leads back to the gateway",
        ));
    }
    let url = target::join(&route.upstream.url, &route.rest, head.uri.query());
    head.uri = url.parse().map_err(|_| ApiError::invalid("the URL cannot be forwarded"))?;
    let paid = std::mem::take(&mut head.extensions).remove::<Paid>();
    prepare(&mut head.headers, route, paid);

    let mut response = outbound.send(Request::from_parts(head, body)).await?;
    if response.status().is_informational() {
        return Err(ApiError::new(
            StatusCode::BAD_GATEWAY,
            "upstream_failed",
            "the upstream tried to switch protocols",
        ));
    }
    *response.version_mut() = axum::http::Version::HTTP_11;
    remove_hop_headers(response.headers_mut());
    // The payment and CORS headers are ours to state.
    identity::remove_headers(response.headers_mut(), |name| {
        name.starts_with("payment-")
            || name.starts_with("access-control-")
            || identity::is_identity_header(name)
    });
    relocate(outbound, route, &url, &mut response).await?;
    Ok(response)
}

fn prepare(headers: &mut HeaderMap, route: &Route, paid: Option<Paid>) {
    let had_length = headers.get(header::CONTENT_LENGTH).is_some_and(|length| length == "0");
    let secret = route.upstream.secret_header.as_ref();
    let secret_name = secret.map(|secret| secret.name.replace('_', "-"));
    remove_hop_headers(headers);
    identity::remove_headers(headers, |name| {
        WITHHELD.contains(&name)
            || identity::is_identity_header(name)
            || secret_name.as_deref() == Some(name)
    });
    if had_length {
        // The client sets the length of any other body, and some servers insist on this one.
        headers.insert(header::CONTENT_LENGTH, 0.into());
    }
    headers.append(header::VIA, HeaderValue::from_static(VIA));
    let mut add = |name: HeaderName, value: &str| {
        if let Ok(value) = HeaderValue::from_str(value) {
            headers.insert(name, value);
        }
    };
    if let Some(paid) = paid {
        add(identity::SETTLEMENT, &paid.settlement_id);
        add(identity::FROM, &paid.from);
        add(identity::PAYER, paid.payer.as_deref().unwrap_or(&paid.from));
    }
    if let Some((name, secret)) =
        secret.and_then(|secret| Some((secret.name.parse().ok()?, secret)))
    {
        add(name, &secret.value);
    }
}

/// The gateway follows no redirect. It points one within the upstream back at the listing, and
/// refuses to send a buyer to a private address.
async fn relocate(
    outbound: &Outbound,
    route: &Route,
    asked: &str,
    response: &mut Response,
) -> Result<(), ApiError> {
    let location =
        response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
    let Some(to) = location.and_then(|location| Url::parse(asked).ok()?.join(location).ok()) else {
        return Ok(());
    };
    if let Some(rest) = target::below(&route.upstream.url, to.as_str()) {
        if let Ok(location) = HeaderValue::try_from(format!("{}{rest}", route.url)) {
            response.headers_mut().insert(header::LOCATION, location);
        }
    } else if let Some(host) = to.host_str().filter(|_| response.status().is_redirection())
        && outbound.guard().resolve(host).await.is_err_and(|error| error.is::<Forbidden>())
    {
        return Err(Forbidden.into());
    }
    Ok(())
}
