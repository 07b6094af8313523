//! Passes a request to its upstream, and streams the answer back.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use farebox_kit::{
    ApiError, Paid, identity,
    outbound::{Outbound, remove_hop_headers, vouch},
};

use crate::{Route, confine::confine, cors::FromUpstream, relocate::relocate, target};

/// What an upstream never sees: the buyer's credentials, and ways to act as a dearer method or path.
const WITHHELD: [&str; 11] = [
    "payment-signature",
    "payment-quote",
    "x-payment",
    "sign-in-with-x",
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
    let url = target::join(&route.upstream.url, &route.rest, head.uri.query());
    head.uri = url.parse().map_err(|_| ApiError::invalid("the URL cannot be forwarded"))?;
    let paid = std::mem::take(&mut head.extensions).remove::<Paid>();
    let is_upgrade = head.headers.contains_key(identity::UPGRADE);
    withhold(&mut head.headers, route);
    if is_upgrade {
        head.headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        head.headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    vouch(&mut head.headers, &route.upstream, paid.as_ref())?;

    let method = head.method.clone();
    let mut response = outbound.send(Request::from_parts(head, body)).await?;
    if response.status().is_informational() && !is_upgrade {
        return Err(ApiError::new(
            StatusCode::BAD_GATEWAY,
            "upstream_failed",
            "the upstream tried to switch protocols",
        ));
    }
    *response.version_mut() = axum::http::Version::HTTP_11;
    remove_hop_headers(response.headers_mut());
    paid.iter().for_each(|paid| paid.take_charge(response.headers_mut()));
    // The payment headers are ours to state, and by default the CORS policy too.
    identity::remove_headers(response.headers_mut(), |name| {
        name.starts_with("payment-")
            || name.starts_with("x-payment")
            || name.starts_with("crawler-")
            || name.starts_with("access-control-") && !route.pass_cors
            || identity::is_identity_header(name)
    });
    relocate(outbound, route, (method, &url), &mut response).await?;
    confine(response.headers_mut(), route);
    response.extensions_mut().insert(FromUpstream);
    Ok(response)
}

fn withhold(headers: &mut HeaderMap, route: &Route) {
    let had_length = headers.get(header::CONTENT_LENGTH).is_some_and(|length| length == "0");
    let secret = route.upstream.secret_header.as_ref();
    let secret_name = secret.map(|secret| secret.name.replace('_', "-"));
    let logins = headers.get_all(header::AUTHORIZATION).iter().filter(|_| route.pass_authorization);
    let is_ours = |field: &str| {
        identity::is_like_key(field) || farebox_wire::payment_auth::token_in(field).is_some()
    };
    let logins = logins.filter(|field| !is_ours(&String::from_utf8_lossy(field.as_bytes())));
    let logins: Vec<_> = logins.map(|field| (header::AUTHORIZATION, field.clone())).collect();
    headers.remove(header::AUTHORIZATION);
    headers.extend(logins);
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
}
