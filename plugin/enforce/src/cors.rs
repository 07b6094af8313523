//! Lets a page on any origin read a challenge, send a payment and read the receipt.
//!
//! Credentials are never allowed, so a browser attaches no cookie.

use axum::{
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};

/// The headers that a page must be able to read in order to pay.
pub const PAYMENT_HEADERS_SHOWN: &str = "PAYMENT-REQUIRED, PAYMENT-RESPONSE, X-PAYMENT-RESPONSE, WWW-Authenticate, Payment-Receipt, Retry-After, X-Farebox-Settlement";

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
    open(response.headers_mut(), from_a_page);
    response
}

/// Opens an answer to every page.
#[doc(hidden)]
pub fn open(headers: &mut HeaderMap, from_a_page: bool) {
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    let shown =
        from_a_page.then(|| format!("{PAYMENT_HEADERS_SHOWN}, *").try_into().ok()).flatten();
    headers.extend(shown.map(|shown: HeaderValue| (header::ACCESS_CONTROL_EXPOSE_HEADERS, shown)));
}

/// The answer that allows all that a preflight asks for. None for any other request.
#[doc(hidden)]
pub fn preflight(method: &Method, asked: &HeaderMap) -> Option<Response> {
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
