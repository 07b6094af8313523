//! From the flow's outcome to an HTTP response.

use axum::{
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use farebox_plane::{
    Unavailable,
    rail::{Caller, Challenge, Header, Refusal, Rendering, Replay},
};
use farebox_wire::x402::{self, encode_header};
use serde_json::{Map, Value};

use crate::{
    Admission, ApiError, Principal, body::SMALL_BODY_BYTES, error::status_of, identity,
    memory::counted, quota::Share,
};

const PAYMENT_REQUIRED: HeaderName = HeaderName::from_static(x402::PAYMENT_REQUIRED);
const PAYMENT_RESPONSE: HeaderName = HeaderName::from_static(x402::PAYMENT_RESPONSE);
const REPLAYED: HeaderName = HeaderName::from_static("x-farebox-replayed");

/// Who is asking, as far as this service knows. If it `passes_authorization`, that holds a key only
/// when the token looks like one.
pub fn caller(head: &Parts, passes_authorization: bool) -> Result<Caller, ApiError> {
    if let Some(principal) = head.extensions.get::<Principal>() {
        return Ok(Caller::Known(principal.clone()));
    }
    let bearer = identity::bearer(&head.headers)?
        .filter(|it| !passes_authorization || identity::is_like_key(it));
    Ok(identity::own_key(&head.headers)?
        .or(bearer)
        .map_or(Caller::Anonymous, |key| Caller::Key(key.to_owned())))
}

/// The answer to a request that is not to be served.
pub fn turned_away(admission: Result<Admission, Unavailable>) -> Response {
    match admission {
        Ok(Admission::Replay(kept)) => replay(kept, Share::default()).into_response(),
        Ok(Admission::Challenge(terms)) => challenge(terms),
        Ok(Admission::Refused(refused)) => refusal(refused),
        Ok(Admission::Free | Admission::Paid(_)) => {
            ApiError::unavailable("the rail changed its answer").into_response()
        }
        Err(outage) => ApiError::from(outage).into_response(),
    }
}

fn challenge(mut challenge: Challenge) -> Response {
    let error = ApiError::new(StatusCode::PAYMENT_REQUIRED, challenge.reason, challenge.message);
    let mut response = match challenge.rendering.as_mut().and_then(|it| it.body.take()) {
        Some(body) => error.respond_with(body.into()),
        None => error.into_response(),
    };
    if !challenge.payment_required.is_empty() {
        set(response.headers_mut(), PAYMENT_REQUIRED, encode_header(&challenge.payment_required));
    }
    if let Some(refused) = challenge.payment_response {
        set(response.headers_mut(), PAYMENT_RESPONSE, encode_header(&refused));
    }
    rendered(response, challenge.rendering)
}

fn refusal(mut refusal: Refusal) -> Response {
    let (settlement_id, rendering) = (refusal.settlement_id.clone(), refusal.rendering.take());
    let mut response = ApiError::from(refusal).into_response();
    if let Some(id) = settlement_id {
        set(response.headers_mut(), identity::SETTLEMENT, id);
    }
    rendered(response, rendering)
}

fn rendered(mut response: Response, rendering: Option<Rendering>) -> Response {
    if let Some(Rendering { headers, body }) = rendering {
        for Header { name, value } in headers {
            match (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                (Ok(name @ header::CONTENT_TYPE), Ok(value)) => {
                    drop(response.headers_mut().insert(name, value))
                }
                (Ok(name), Ok(value)) => drop(response.headers_mut().append(name, value)),
                _ => {}
            }
        }
        body.into_iter().for_each(|body| *response.body_mut() = body.into());
    }
    response
}

fn to_map(headers: &[Header]) -> HeaderMap {
    let read = |header: &Header| {
        Some((
            HeaderName::try_from(&header.name).ok()?,
            HeaderValue::from_bytes(&header.value).ok()?,
        ))
    };
    headers.iter().filter_map(read).collect()
}

/// A kept answer counts against `memory` until it has been sent.
pub fn replay(replay: Replay, memory: Share) -> Result<Response, ApiError> {
    let mut response = match replay.answer {
        Some(answer) => {
            let memory = memory.take(answer.body.len().saturating_sub(SMALL_BODY_BYTES))?;
            let body = axum::body::Body::from(counted(answer.body, memory));
            (status_of(answer.status), to_map(&answer.headers), [(REPLAYED, "answer")], body)
                .into_response()
        }
        None => {
            ([(header::CONTENT_TYPE, "application/json"), (REPLAYED, "receipt")], replay.receipt)
                .into_response()
        }
    };
    mark_paid(
        response.headers_mut(),
        &replay.settlement_id,
        &replay.payment_response,
        &replay.headers,
    );
    Ok(response)
}

/// Adds the receipt, and keeps shared caches from giving the answer to someone who has not paid.
pub fn mark_paid(
    headers: &mut HeaderMap,
    settlement_id: &str,
    payment_response: &str,
    receipt: &[Header],
) {
    let mut marks = to_map(receipt);
    // The handler's own cookies stay.
    if let Some(pass) = marks.remove(header::SET_COOKIE) {
        headers.append(header::SET_COOKIE, pass);
    }
    headers.extend(marks);
    if !payment_response.is_empty() {
        set(headers, PAYMENT_RESPONSE, encode_header(payment_response));
    }
    set(headers, identity::SETTLEMENT, settlement_id.to_owned());
    let directives =
        headers.get_all(header::CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let kept = directives.flat_map(|list| list.split(',')).map(str::trim).filter(|directive| {
        let name = directive.split('=').next().unwrap_or("").to_ascii_lowercase();
        !directive.contains('"')
            && ["max-age", "no-store", "no-cache", "no-transform", "must-revalidate"]
                .contains(&&*name)
    });
    let private = ["private"].into_iter().chain(kept).collect::<Vec<_>>().join(", ");
    set(headers, header::CACHE_CONTROL, private);
    identity::remove_headers(headers, |name| {
        name.ends_with("-cache-control") || ["surrogate-control", "x-accel-expires"].contains(&name)
    });
}

/// `charge` is the JSON for `PAYMENT-RESPONSE`, if the buyer is still charged.
pub fn mark_undelivered(headers: &mut HeaderMap, settlement_id: &str, charge: Option<&str>) {
    charge.into_iter().for_each(|charge| mark_charged(headers, charge));
    set(headers, identity::SETTLEMENT, settlement_id.to_owned());
    headers.insert(identity::DELIVERY, HeaderValue::from_static("failed"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// Sets `PAYMENT-RESPONSE` without its extensions. A signed receipt is among them, and that says
/// that the buyer was served.
pub fn mark_charged(headers: &mut HeaderMap, payment_response: &str) {
    if let Ok(mut charge) = serde_json::from_str::<Map<_, _>>(payment_response) {
        charge.shift_remove("extensions");
        set(headers, PAYMENT_RESPONSE, encode_header(&Value::from(charge).to_string()));
    }
}

fn set(headers: &mut HeaderMap, name: HeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.insert(name, value);
    }
}
