//! Calls a facilitator, ours or someone else's, and says how far its answer can be believed.

use std::sync::Arc;

use farebox_chain::http::{self, NoAnswer};
use farebox_kit::{Context, StartError, config::ChainConfig};
use farebox_plane::{Empty, FacilitatorCall, FacilitatorReply, Unavailable};
use farebox_wire::x402::{Reason, Requirements, SettleResponse, VerifyResponse};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

const MAX_ANSWER_BYTES: usize = 1024 * 1024;
/// A longer answer is not repeated in a header.
const MAX_ECHO_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 128;

/// Reasons after which the transfer may have happened, or may yet.
const UNCLEAR: [&str; 8] = [
    "pending",
    "duplicate",
    "unexpected",
    "already",
    "transaction_failed",
    "not_confirmed",
    "timeout",
    "timed_out",
];

pub enum Facilitator {
    Own(Arc<dyn farebox_plane::Facilitator>),
    Other { http: reqwest::Client, root: String, headers: HeaderMap },
}

/// What `/settle` said.
#[derive(Debug, PartialEq, Eq)]
pub enum Told {
    Settled { transaction: String, response: Option<String> },
    Refused { reason: String },
    NotSent,
    Unclear,
}

#[derive(Clone, Copy)]
enum Route<'a> {
    Supported,
    Verify(&'a str),
    Settle(&'a str),
}

impl Facilitator {
    pub fn new(config: &ChainConfig, context: &Context) -> Result<Self, StartError> {
        let Some(url) = &config.facilitator else {
            return Ok(Self::Own(context.peers.facilitator.clone()));
        };
        let mut headers = HeaderMap::new();
        for (name, source) in &config.facilitator_headers {
            let problem = |problem: &str| {
                format!("facilitator_headers_env of {}: {name}: {problem}", config.id)
            };
            let value = source.read().map_err(|unset| problem(&unset))?;
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or_else(|| problem("is not a valid header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self::Other {
            http: http::client(url)?,
            root: url.as_str().trim_end_matches('/').into(),
            headers,
        })
    }

    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own(_))
    }

    async fn call(&self, route: Route<'_>) -> Result<(u16, Vec<u8>), NoAnswer> {
        match self {
            Self::Own(own) => {
                let reply = match route {
                    Route::Supported => own.supported(Empty {}).await,
                    Route::Verify(json) => own.verify(FacilitatorCall { json: json.into() }).await,
                    Route::Settle(json) => own.settle(FacilitatorCall { json: json.into() }).await,
                };
                let FacilitatorReply { status, json } =
                    reply.map_err(|outage| NoAnswer { sent: true, cause: outage.cause })?;
                Ok((status as u16, json.into()))
            }
            Self::Other { http, root, headers } => {
                let post = |path: &str, json: &str| {
                    http.post(format!("{root}/{path}"))
                        .header(CONTENT_TYPE, "application/json")
                        .body(json.to_owned())
                };
                let request = match route {
                    Route::Supported => http.get(format!("{root}/supported")),
                    Route::Verify(json) => post("verify", json),
                    Route::Settle(json) => post("settle", json),
                };
                http::exchange(request.headers(headers.clone()), MAX_ANSWER_BYTES).await
            }
        }
    }

    /// The address that pays the fees on a Solana `network`.
    pub async fn fee_payer(&self, network: &str) -> Result<String, Unavailable> {
        let (status, body) = self.call(Route::Supported).await.map_err(down)?;
        let supported: Value = serde_json::from_slice(&body).unwrap_or_default();
        let mut kinds = supported["kinds"].as_array().into_iter().flatten();
        let kind = kinds.find(|kind| {
            kind["network"] == network && kind["scheme"] == "exact" && kind["x402Version"] == 2
        });
        let fee_payer = kind.and_then(|kind| {
            kind["extra"]["feePayer"].as_str()?.parse::<farebox_wire::solana::Key>().ok()
        });
        fee_payer.map(|key| key.to_string()).ok_or_else(|| {
            down(format!("/supported (status {status}) names no fee payer for {network}"))
        })
    }

    /// An answer that is no verdict on the payment is an outage, and not the buyer's fault.
    pub async fn verify(&self, request: &str) -> Result<VerifyResponse, Unavailable> {
        let (status, body) = self.call(Route::Verify(request)).await.map_err(down)?;
        let answer =
            object(&body).and_then(|answer| serde_json::from_value::<VerifyResponse>(answer).ok());
        let verdict = answer.filter(|answer| match &answer.invalid_reason {
            Some(reason) if !answer.is_valid => {
                is_verdict(status) && !reason.starts_with("unexpected")
            }
            _ => status == 200,
        });
        let verdict =
            verdict.ok_or_else(|| down(format!("/verify gave status {status} and no verdict")))?;
        Ok(VerifyResponse {
            invalid_reason: verdict.invalid_reason.filter(|reason| is_word(reason)),
            ..verdict
        })
    }

    pub async fn settle(
        &self,
        request: &str,
        terms: &Requirements,
        verified_payer: Option<&str>,
    ) -> Told {
        match self.call(Route::Settle(request)).await {
            Ok((status, body)) => judge(status, &body, terms, verified_payer, self.is_own()),
            Err(NoAnswer { sent, cause }) => {
                tracing::warn!(
                    network = terms.network,
                    cause,
                    "the facilitator did not answer /settle"
                );
                if sent { Told::Unclear } else { Told::NotSent }
            }
        }
    }
}

fn down(cause: impl std::fmt::Display) -> Unavailable {
    Unavailable::new("facilitator", cause)
}

fn object(body: &[u8]) -> Option<Value> {
    farebox_wire::json::parse(body).ok().filter(Value::is_object)
}

/// Whether an answer with this status can be about the payment, and not about us or the service.
fn is_verdict(status: u16) -> bool {
    matches!(status, 200 | 400 | 402 | 409 | 422)
}

/// Whether text from a facilitator is fit to be stored and shown as a code.
fn is_word(text: &str) -> bool {
    (1..=MAX_WORD_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-:.".contains(&byte))
}

fn judge(
    status: u16,
    body: &[u8],
    terms: &Requirements,
    verified_payer: Option<&str>,
    own: bool,
) -> Told {
    let Some(answer) =
        object(body).and_then(|answer| serde_json::from_value::<SettleResponse>(answer).ok())
    else {
        return Told::Unclear;
    };
    if !answer.success {
        let reason = answer.error_reason.unwrap_or_else(|| "unexpected".into());
        let clear =
            is_verdict(status) && !UNCLEAR.iter().any(|word| reason.to_lowercase().contains(word));
        // A transaction that was sent and failed may have lost a race to one that paid. Our own
        // facilitator has looked.
        return match (clear && (own || answer.transaction.is_empty()), is_word(&reason)) {
            (false, _) => Told::Unclear,
            (true, true) => Told::Refused { reason },
            (true, false) => {
                Told::Refused { reason: Reason::InvalidTransactionState.as_str().into() }
            }
        };
    }
    let same_payer = |(one, other): (&str, &str)| {
        one == other || one.starts_with("0x") && one.eq_ignore_ascii_case(other)
    };
    let counts = (200..300).contains(&status)
        && is_word(&answer.transaction)
        && answer.network == terms.network
        && answer.amount.is_none_or(|amount| amount == terms.amount)
        && answer.payer.as_deref().zip(verified_payer).is_none_or(same_payer);
    let response = String::from_utf8(body.into()).ok().filter(|text| text.len() <= MAX_ECHO_BYTES);
    if counts { Told::Settled { transaction: answer.transaction, response } } else { Told::Unclear }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn told(status: u16, changes: Value) -> Told {
        let terms = json!({"scheme": "exact", "network": "n", "amount": "7", "asset": "", "payTo": "", "maxTimeoutSeconds": 1});
        let mut answer =
            json!({"success": true, "transaction": "0x1", "network": "n", "payer": "0xAb"});
        answer.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        judge(
            status,
            answer.to_string().as_bytes(),
            &serde_json::from_value(terms).unwrap(),
            Some("0xab"),
            false,
        )
    }

    #[test]
    fn only_a_whole_and_matching_success_settles_and_only_a_plain_refusal_refuses() {
        for fine in [json!({}), json!({"amount": "7"}), json!({"payer": null})] {
            assert!(matches!(told(200, fine), Told::Settled { .. }));
        }
        let refusal =
            |reason: &str| json!({"success": false, "transaction": "", "errorReason": reason});
        assert_eq!(
            told(400, refusal("insufficient_funds")),
            Told::Refused { reason: "insufficient_funds".into() }
        );
        for (status, changes) in [
            (503, json!({})),
            (200, json!({"success": "true"})),
            (200, json!({"transaction": ""})),
            (200, json!({"network": "m"})),
            (200, json!({"amount": "8"})),
            (200, json!({"amount": 7})),
            (200, json!({"payer": "0xac"})),
            (200, json!({"success": false, "transaction": ""})),
            (200, json!({"success": false, "errorReason": "invalid_transaction_state"})),
            (500, refusal("insufficient_funds")),
            (200, refusal("settlement_pending")),
            (200, refusal("invalid_exact_evm_nonce_already_used")),
        ] {
            assert_eq!(told(status, changes.clone()), Told::Unclear, "{status} {changes}");
        }
    }
}
