//! Lets a page on any origin read a challenge, send a payment and read the receipt.
//!
//! Credentials are never allowed, so a browser attaches no cookie.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};

const EXPOSED: &str = "PAYMENT-REQUIRED, PAYMENT-RESPONSE, WWW-Authenticate, Payment-Receipt, Retry-After, X-Farebox-Settlement, *";

/// Answers a preflight, and passes any other request to `next` and opens its answer to the page.
pub async fn allow_any_origin<F: Future<Output = Response>>(
    request: Request,
    next: impl FnOnce(Request) -> F,
) -> Response {
    let from_a_page = request.headers().contains_key(header::ORIGIN);
    let mut response = match preflight(request.method(), request.headers()) {
        Some(response) => response,
        None => next(request).await,
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    if from_a_page {
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    }
    response
}

fn preflight(method: &Method, asked: &HeaderMap) -> Option<Response> {
    if method != Method::OPTIONS {
        return None;
    }
    let mut allowed = HeaderMap::new();
    let method = asked.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    allowed.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    for names in asked.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        allowed.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    allowed.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from(600));
    Some((StatusCode::NO_CONTENT, allowed).into_response())
}
