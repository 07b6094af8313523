//! Finds a request's credential, whichever dialect it is in.

use axum::{
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use farebox_plane::rail::{Dialect, Header, Http, SettleRequest};
use farebox_wire::{
    headers::{
        CRAWLER_EXACT_PRICE, CRAWLER_MAX_PRICE, PAYMENT_COOKIE, PAYMENT_QUOTE, SIGN_IN_WITH_X,
        token_in,
    },
    problem::{PROBLEM_JSON, Problem},
    x402::{self, Reason},
};

use crate::ApiError;

const ACCEPT_PAYMENT: &str = "accept-payment";
const IDEMPOTENCY_KEY: &str = "idempotency-key";
const PRICES: [&str; 2] = [CRAWLER_EXACT_PRICE, CRAWLER_MAX_PRICE];
const SIGNATURE: [&str; 2] = ["signature-input", "signature"];

/// A credential, and how it was sent.
pub struct Found {
    pub dialect: Dialect,
    /// Empty unless `dialect` has no name for it.
    pub header: String,
    pub text: String,
}

/// Why a request's headers cannot be read.
pub enum Unreadable {
    /// A header is repeated, or a key is.
    Error(ApiError),
    /// It has more than one.
    TwoCredentials,
}

impl From<ApiError> for Unreadable {
    fn from(error: ApiError) -> Self {
        Self::Error(error)
    }
}

impl IntoResponse for Unreadable {
    fn into_response(self) -> Response {
        let headers = [(header::CONTENT_TYPE, PROBLEM_JSON), (header::CACHE_CONTROL, "no-store")];
        match self {
            Self::Error(error) => error.into_response(),
            Self::TwoCredentials => {
                (StatusCode::BAD_REQUEST, headers, Problem::MalformedCredential.document(400))
                    .into_response()
            }
        }
    }
}

/// A header that may be sent only once.
fn single(headers: &HeaderMap, name: &str) -> Result<Option<String>, ApiError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (value, None) => Ok(value.map(|value| text(value.as_bytes()))),
        _ => Err(ApiError::new(
            StatusCode::BAD_REQUEST,
            Reason::InvalidPayload.as_str(),
            format!("the {name} header is repeated"),
        )),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `token_header` is where crawlers put their tokens.
pub fn find(head: &Parts, token_header: &str) -> Result<Option<Found>, Unreadable> {
    let headers = &head.headers;
    // Most requests have none, and one look at each name is quicker than a search for each header.
    let may_carry_one = |name: &str| {
        name == "authorization"
            || name == "cookie"
            || name.starts_with("payment-")
            || name.ends_with("-payment")
            || name == SIGN_IN_WITH_X
            || PRICES.contains(&name)
            || name.eq_ignore_ascii_case(token_header)
    };
    if !headers.keys().any(|name| may_carry_one(name.as_str())) {
        return Ok(None);
    }
    let schemes = headers.get_all(header::AUTHORIZATION).iter();
    let mut found: Vec<_> = schemes
        .filter_map(|field| {
            Some((Dialect::PaymentAuth, token_in(&text(field.as_bytes()))?.to_owned()))
        })
        .collect();
    found.extend(single(headers, x402::PAYMENT_SIGNATURE)?.map(|payment| (Dialect::X402, payment)));
    found.extend(single(headers, token_header)?.map(|token| (Dialect::CrawlerToken, token)));
    if found.len() > 1 {
        return Err(Unreadable::TwoCredentials);
    }
    // These two are credentials only when nothing else is.
    if found.is_empty() && PRICES.iter().any(|name| headers.contains_key(*name)) {
        let [input, signature] = SIGNATURE.map(|name| single(headers, name));
        found.push((
            Dialect::CrawlerSignature,
            [input?, signature?].map(Option::unwrap_or_default).join("\n"),
        ));
    } else if found.is_empty() {
        found.extend(single(headers, PAYMENT_QUOTE)?.map(|quote| (Dialect::StripeIntent, quote)));
    }
    let named = found.pop().map(|(dialect, text)| Found { dialect, header: String::new(), text });
    // An answer to HEAD has no body, so it is never worth a payment.
    Ok(named
        .or_else(|| unnamed(headers))
        .or_else(|| in_cookie(headers))
        .filter(|_| head.method != Method::HEAD))
}

/// What a request's headers say about paying: its credential, its idempotency key and its wishes.
pub fn paying_parts(head: &Parts, token_header: &str) -> Result<SettleRequest, Unreadable> {
    let found =
        find(head, token_header)?.map(|found| (found.dialect, found.header, Some(found.text)));
    let (dialect, payment_header, payment) = found.unwrap_or_default();
    Ok(SettleRequest {
        idempotency_key: if payment.is_some() {
            single(&head.headers, IDEMPOTENCY_KEY)?
        } else {
            // Its key may yet pay. Repeated lines are one value, and no reason to refuse what is free.
            let lines =
                head.headers.get_all(const { HeaderName::from_static(IDEMPOTENCY_KEY) }).iter();
            lines.map(|line| text(line.as_bytes())).reduce(|all, line| all + ", " + &line)
        },
        http: Some(Http { headers: relevant(&head.headers, dialect), ..Http::default() }),
        payment,
        payment_header,
        dialect: dialect.into(),
        ..SettleRequest::default()
    })
}

/// A credential in a dialect that only the rail may know, or else the proof of a pass.
fn unnamed(headers: &HeaderMap) -> Option<Found> {
    let is_credential = |name: &str| name.ends_with("-payment") && name != ACCEPT_PAYMENT;
    let payment = headers.iter().find(|(name, _)| is_credential(name.as_str()));
    let (name, value) =
        payment.or_else(|| headers.iter().find(|(name, _)| *name == SIGN_IN_WITH_X))?;
    let (header, text) = (name.to_string(), text(value.as_bytes()));
    Some(Found { dialect: Dialect::default(), header, text })
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}

fn payment_in(cookie: &[u8]) -> Option<&[u8]> {
    cookie.strip_prefix(PAYMENT_COOKIE.as_bytes())?.strip_prefix(b"=")
}

/// A browser puts the cookie with the longest path first.
fn in_cookie(headers: &HeaderMap) -> Option<Found> {
    let text = text(cookies(headers).find_map(payment_in)?);
    Some(Found { dialect: Dialect::default(), header: header::COOKIE.to_string(), text })
}

/// The headers that the rail reads. A crawler's signature can cover any.
fn relevant(headers: &HeaderMap, dialect: Dialect) -> Vec<Header> {
    let all = matches!(dialect, Dialect::CrawlerToken | Dialect::CrawlerSignature);
    let wants_page =
        headers.get(header::ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/html"));
    let wanted = |name: &str, value: &[u8]| match name {
        "accept" | "sec-fetch-dest" | "user-agent" if wants_page => true,
        "sec-fetch-mode" | "user-agent" if headers.contains_key(ACCEPT_PAYMENT) => true,
        ACCEPT_PAYMENT | "signature-input" | PAYMENT_QUOTE => true,
        "accept" => value.contains(&b'+'),
        name => all && name != "authorization",
    };
    let kept = headers.iter().filter(|(name, value)| wanted(name.as_str(), value.as_bytes()));
    kept.map(|(name, value)| Header::new(name.as_str(), value.as_bytes())).collect()
}

/// Keeps a credential from the handler, which could spend it if it has not been.
pub fn withhold(headers: &mut HeaderMap, token_header: &str) {
    if cookies(headers).any(|cookie| payment_in(cookie).is_some()) {
        let others: Vec<_> =
            cookies(headers).filter(|cookie| payment_in(cookie).is_none()).collect();
        let others =
            HeaderValue::from_bytes(&others.join(&b"; "[..])).ok().filter(|it| !it.is_empty());
        headers.remove(header::COOKIE);
        headers.extend(others.map(|others| (header::COOKIE, others)));
    }
    if PRICES.into_iter().chain([token_header]).any(|name| headers.contains_key(name)) {
        SIGNATURE.into_iter().chain([token_header]).for_each(|name| drop(headers.remove(name)));
    }
}
