//! Passes a request to its upstream, and streams the answer back.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::Response,
};
use farebox_kit::{
    ApiError, Paid, identity,
    outbound::{Forbidden, Outbound, remove_hop_headers, vouch},
};
use url::Url;

use crate::{Route, target};

/// What an upstream never sees: the buyer's credentials, and ways to act as a dearer method or path.
const WITHHELD: [&str; 11] = [
    "authorization",
    "payment-signature",
    "payment-quote",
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
    let url = target::join(&route.upstream.url, &route.rest, head.uri.query());
    head.uri = url.parse().map_err(|_| ApiError::invalid("the URL cannot be forwarded"))?;
    let paid = std::mem::take(&mut head.extensions).remove::<Paid>();
    withhold(&mut head.headers, route);
    vouch(&mut head.headers, &route.upstream, paid.as_ref())?;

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
            || name.starts_with("crawler-")
            || name.starts_with("access-control-")
            || identity::is_identity_header(name)
    });
    relocate(outbound, route, &url, &mut response).await?;
    keep_from_the_console(response.headers_mut(), route);
    Ok(response)
}

/// Below `/r` a publisher's pages share the console's origin, where their scripts could act for
/// whoever is signed in. The sandbox gives them an origin of their own.
fn keep_from_the_console(headers: &mut HeaderMap, route: &Route) {
    const SANDBOX: &str =
        "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads";
    if !route.on_site {
        headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
    }
    let is_ours = |cookie: &&HeaderValue| {
        String::from_utf8_lossy(cookie.as_bytes()).contains(identity::SESSION_COOKIE)
    };
    let theirs: Vec<_> = headers
        .get_all(header::SET_COOKIE)
        .iter()
        .filter(|cookie| !is_ours(cookie))
        .cloned()
        .collect();
    headers.remove(header::SET_COOKIE);
    headers.extend(theirs.into_iter().map(|cookie| (header::SET_COOKIE, cookie)));
}

fn withhold(headers: &mut HeaderMap, route: &Route) {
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
