//! What a service is told. Whatever it must send in its handler's place comes ready to send.

use axum::{http::HeaderMap, response::Response};
use farebox_kit::settle::{Admission, mark_paid, mark_undelivered, turned_away};
use farebox_plane::rail::{CompleteReply, Outcome, Receipt};
use farebox_wire::Usd;
use serde::Serialize;
use utoipa::ToSchema;

use super::input::{Base64, HttpAnswer, HttpHeader};

/// One of `free`, `receipt`, `challenge`, `refusal`, `replay` and `needsBody`.
#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"free": {}}))]
pub struct Decision {
    /// Serve without payment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    free: Option<serde_json::Map<String, serde_json::Value>>,
    /// Paid: serve once.
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Permit>,
    /// Send `response`, which is a 402 with terms.
    #[serde(skip_serializing_if = "Option::is_none")]
    challenge: Option<NotServed>,
    /// Send `response`, which is an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    refusal: Option<NotServed>,
    /// Send `response`, which was served before under this idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<NotServed>,
    /// The answer to send in place of running the handler.
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<HttpAnswer>,
    /// Read the body, and ask again with its digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    needs_body: Option<bool>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NotServed {
    /// A stable code, such as `payment_required`.
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    settlement_id: Option<String>,
    /// The JSON for `PAYMENT-REQUIRED`.
    #[serde(skip_serializing_if = "Option::is_none")]
    payment_required: Option<String>,
}

/// The right to serve a payment once.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Permit {
    settlement_id: String,
    /// The id to show the handler, if not `settlementId`.
    #[serde(skip_serializing_if = "Option::is_none")]
    handler_id: Option<String>,
    /// The org that paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    payer: Option<String>,
    /// The address that signed.
    from: String,
    amount: Usd,
    network: String,
    /// `complete` repeats it.
    attempt: u32,
    /// How long the handler may take to give a status.
    timeout_ms: u64,
    /// Serve nothing later than this after the call was made.
    lease_ms: u64,
    /// `complete` should bring the answer.
    keep_answer: bool,
    /// No money has moved. Run the handler, and ask again with the stage `collect` before its answer is sent.
    collect: bool,
    /// Set if `amount` is a maximum. State the `charge` within this time, when you collect or in `complete`.
    #[serde(skip_serializing_if = "Option::is_none")]
    charge_within_ms: Option<u64>,
    /// To set on the answer.
    headers: Vec<HttpHeader>,
    /// To set in their place if the delivery fails. If that voids the payment, leave out `payment-response`.
    failure_headers: Vec<HttpHeader>,
}

fn listed(headers: &HeaderMap) -> Vec<HttpHeader> {
    let header = |(name, value): (&axum::http::HeaderName, &axum::http::HeaderValue)| HttpHeader {
        name: name.to_string(),
        value: String::from_utf8_lossy(value.as_bytes()).into_owned(),
    };
    headers.iter().map(header).collect()
}

impl From<Receipt> for Permit {
    fn from(receipt: Receipt) -> Self {
        let mut headers = HeaderMap::new();
        mark_paid(
            &mut headers,
            &receipt.settlement_id,
            &receipt.payment_response,
            &receipt.headers,
        );
        // The service knows what its handler has asked for.
        headers.remove(axum::http::header::CACHE_CONTROL);
        let mut on_failure = HeaderMap::new();
        mark_undelivered(&mut on_failure, &receipt.settlement_id, Some(&receipt.payment_response));
        Self {
            failure_headers: listed(&on_failure),
            settlement_id: receipt.settlement_id,
            handler_id: receipt.handler_id,
            payer: receipt.payer,
            from: receipt.from,
            amount: Usd::from_micros(receipt.amount_micros),
            network: receipt.network,
            attempt: receipt.attempt,
            timeout_ms: receipt.timeout_ms,
            lease_ms: receipt.lease_ms,
            keep_answer: receipt.keep_answer,
            collect: receipt.collect,
            charge_within_ms: Some(receipt.charge_within_ms).filter(|ms| *ms > 0),
            headers: listed(&headers),
        }
    }
}

async fn written(answer: Response) -> Option<HttpAnswer> {
    let (mut head, body) = answer.into_parts();
    head.headers.remove(farebox_kit::settle::REST);
    let body = axum::body::to_bytes(body, usize::MAX).await.ok()?;
    Some(HttpAnswer {
        status: head.status.as_u16(),
        headers: listed(&head.headers),
        body: Base64(body.into()),
    })
}

impl Decision {
    pub fn needing_body() -> Self {
        Self { needs_body: Some(true), ..Self::default() }
    }

    /// For a request whose headers cannot be read.
    pub async fn answering(answer: Response) -> Self {
        let refusal = NotServed { reason: "invalid_payload".into(), ..NotServed::default() };
        Self { refusal: Some(refusal), response: written(answer).await, ..Self::default() }
    }

    pub async fn of(outcome: Outcome, is_body_unread: bool) -> Self {
        let mut decision = Self::default();
        let why = |reason: &str, settlement_id, payment_required| {
            Some(NotServed { reason: reason.into(), settlement_id, payment_required })
        };
        let admission = match outcome {
            Outcome::Free(_) => return Self { free: Some(Default::default()), ..decision },
            Outcome::Receipt(receipt) => return Self { receipt: Some(receipt.into()), ..decision },
            Outcome::Challenge(terms) if is_body_unread && !terms.for_any_body => {
                return Self::needing_body();
            }
            Outcome::Challenge(terms) => {
                let required = Some(terms.payment_required.clone()).filter(|json| !json.is_empty());
                decision.challenge = why(&terms.reason, None, required);
                Admission::Challenge(terms)
            }
            Outcome::Refusal(refusal) => {
                decision.refusal = why(&refusal.reason, refusal.settlement_id.clone(), None);
                Admission::Refused(refusal)
            }
            Outcome::Replay(replay) => {
                decision.replay = why("replayed", Some(replay.settlement_id.clone()), None);
                Admission::Replay(replay)
            }
        };
        Self { response: written(turned_away(Ok(admission))).await, ..decision }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"voided": false, "leaseMs": 0, "leadsAway": false}))]
pub struct Completion {
    /// The payment has been returned to the payer.
    voided: bool,
    /// After `renew`: how long the new lease runs. It is 0 if there is none.
    lease_ms: u64,
    /// After `renew` with a `redirect`: it leads to another host, so report a plain delivery.
    leads_away: bool,
}

impl From<CompleteReply> for Completion {
    fn from(CompleteReply { voided, lease_ms, leads_away }: CompleteReply) -> Self {
        Self { voided, lease_ms, leads_away }
    }
}
