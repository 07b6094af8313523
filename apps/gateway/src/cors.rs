//! `passCors`: the upstream says which pages may call it, and we add what paying needs.

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use farebox_kit::{cors::PAYMENT_HEADERS_SHOWN, identity};

/// What a page sends in order to pay. Stock clients also send the last as a request header.
const PAYMENT_HEADERS_SENT: &str = "PAYMENT-SIGNATURE, X-PAYMENT, Payment-Quote, Accept-Payment, \
    Idempotency-Key, Farebox-Key, Access-Control-Expose-Headers";

/// Marks an answer that came from the upstream, with its own policy.
#[derive(Clone)]
pub struct FromUpstream;

fn is_policy(name: &str) -> bool {
    name.starts_with("access-control-")
}

/// The preflight that would come before a request, if that is from a page.
pub fn preflight_for(head: &Parts) -> Option<Request> {
    head.headers.get(header::ORIGIN)?;
    let mut preflight = Request::new(Body::empty());
    (*preflight.method_mut(), *preflight.uri_mut()) = (Method::OPTIONS, head.uri.clone());
    let is_needed = |name: &str| {
        name == "origin"
            || name == "via"
            || name == identity::CLIENT
            || is_policy(name)
            || name.starts_with("x-forwarded-")
    };
    let needed = head.headers.iter().filter(|(name, _)| is_needed(name.as_str()));
    let headers = preflight.headers_mut();
    headers.extend(needed.map(|(name, value)| (name.clone(), value.clone())));
    headers
        .entry(header::ACCESS_CONTROL_REQUEST_METHOD)
        .or_insert(head.method.as_str().parse().ok()?);
    // An upstream that knows nothing of payments would refuse a page for asking about them.
    let asked = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS).and_then(|it| it.to_str().ok());
    let is_ours = |name: &&str| {
        PAYMENT_HEADERS_SENT.split(',').any(|ours| ours.trim().eq_ignore_ascii_case(name.trim()))
    };
    let theirs = asked
        .unwrap_or_default()
        .split(',')
        .filter(|name| !is_ours(name))
        .collect::<Vec<_>>()
        .join(",");
    headers.remove(header::ACCESS_CONTROL_REQUEST_HEADERS);
    if !theirs.is_empty() {
        headers.insert(header::ACCESS_CONTROL_REQUEST_HEADERS, theirs.parse().ok()?);
    }
    Some(preflight)
}

/// Only the policy of an upstream's answer to a preflight. Nobody has paid for the rest.
pub fn policy_of(answer: &Response) -> HeaderMap {
    let all = answer.headers().iter().filter(|_| answer.status().is_success());
    all.filter(|(name, _)| is_policy(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

pub fn answer_preflight(mut policy: HeaderMap) -> Response {
    if policy.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        policy.append(
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            HeaderValue::from_static(PAYMENT_HEADERS_SENT),
        );
    }
    finish((StatusCode::NO_CONTENT, policy).into_response())
}

/// Gives an answer of ours, such as a 402, the upstream's `policy`.
pub fn adopt(answer: &mut Response, policy: &HeaderMap) {
    identity::remove_headers(answer.headers_mut(), is_policy);
    for name in [header::ACCESS_CONTROL_ALLOW_ORIGIN, header::ACCESS_CONTROL_ALLOW_CREDENTIALS] {
        answer.headers_mut().extend(policy.get(&name).map(|value| (name, value.clone())));
    }
}

/// Lets a page that may read an answer read its payment headers, and keeps the edge from opening it further.
pub fn finish(mut answer: Response) -> Response {
    let headers = answer.headers_mut();
    if headers.contains_key(header::ACCESS_CONTROL_ALLOW_ORIGIN) {
        headers.append(
            header::ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static(PAYMENT_HEADERS_SHOWN),
        );
    }
    headers.append(header::VARY, HeaderValue::from_static("Origin"));
    headers.insert(identity::OWN_CORS, HeaderValue::from_static("1"));
    answer
}
