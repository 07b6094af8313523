//! The request headers that carry credentials other than x402's.

/// The cookie in which a browser sends the payment that it has made on our 402 page, or its pass.
pub const PAYMENT_COOKIE: &str = "farebox_payment";
/// The request header that carries the proof of a pass.
pub const SIGN_IN_WITH_X: &str = "sign-in-with-x";
/// The request header that carries a quote beside a credential, or as one.
pub const PAYMENT_QUOTE: &str = "payment-quote";
/// The header of crawlers' tokens, unless the config names another.
pub const CRAWLER_PAYMENT: &str = "crawler-payment";
/// The one price that a crawler agrees to pay.
pub const CRAWLER_EXACT_PRICE: &str = "crawler-exact-price";
/// The most that a crawler agrees to pay.
pub const CRAWLER_MAX_PRICE: &str = "crawler-max-price";

/// What follows the scheme of an `Authorization` header, if the scheme is `Payment`.
pub fn token_in(field: &str) -> Option<&str> {
    let (scheme, token) = field.split_once(' ').unwrap_or((field, ""));
    scheme.eq_ignore_ascii_case("payment").then(|| token.trim_start_matches(' '))
}
