//! Calls a facilitator, ours or someone else's, and says how far its answer can be believed.

use std::sync::Arc;

use farebox_chain::{
    NONCE_USED,
    facilitator::{Client, Route, kind_for, refusal_of_us},
    http::NoAnswer,
};
use farebox_kit::{Context, StartError, config::ChainConfig};
use farebox_plane::{Empty, FacilitatorCall, FacilitatorReply, Unavailable};
use farebox_wire::{
    networks::Family,
    permit2::FACILITATOR_ADDRESS,
    x402::{EXACT, Requirements, SETTLEMENT_PENDING, SettleResponse, UPTO, VerifyResponse},
};
use serde_json::Value;

use super::reasons::{Meaning, meaning};

/// A longer answer is not repeated in a header.
const MAX_ECHO_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 128;

/// The reasons of our own facilitator that are not final.
const OWN_UNCLEAR: [&str; 3] = [SETTLEMENT_PENDING, "duplicate_settlement", NONCE_USED];
/// With status 402 or 403, these are about our account, as no reason at all is.
const ABOUT_US: [&str; 4] =
    ["payment_method_required", "unauthorized", "forbidden", "unknown_payee"];

pub struct Facilitator {
    line: Line,
    /// It has looked at the chain before it refuses, so its word is final.
    pub is_own: bool,
}

enum Line {
    Plane(Arc<dyn farebox_plane::Facilitator>),
    Http(Client),
}

/// What `/settle` said.
#[derive(Debug, PartialEq, Eq)]
pub enum SettleVerdict {
    Settled {
        transaction: String,
        response: Option<String>,
    },
    Refused {
        reason: String,
    },
    NotSent,
    /// It may have named a transaction.
    Unclear(Option<String>),
}

impl Facilitator {
    /// One that is unfit is logged and kept, since the other rails work without it.
    pub async fn start(config: &ChainConfig, context: &Context) -> Result<Self, StartError> {
        let Some(client) = Client::new(config)? else {
            return Ok(Self { line: Line::Plane(context.peers.facilitator.clone()), is_own: true });
        };
        if let Err(cause) = client.check().await {
            tracing::error!(network = config.id, %cause, "the facilitator cannot take payments");
        }
        Ok(Self { line: Line::Http(client), is_own: false })
    }

    /// Someone else's, reached without HTTP.
    pub fn stranger(service: Arc<dyn farebox_plane::Facilitator>) -> Self {
        Self { line: Line::Plane(service), is_own: false }
    }

    async fn call(&self, route: Route<'_>) -> Result<(u16, Vec<u8>), NoAnswer> {
        let service = match &self.line {
            Line::Http(client) => return client.call(route).await,
            Line::Plane(service) => service,
        };
        let reply = match route {
            Route::Supported => service.supported(Empty {}).await,
            Route::Verify(json) => service.verify(FacilitatorCall { json: json.into() }).await,
            Route::Settle(json) => service.settle(FacilitatorCall { json: json.into() }).await,
        };
        let FacilitatorReply { status, json } =
            reply.map_err(|outage| NoAnswer { sent: true, cause: outage.cause })?;
        Ok((status as u16, json.into()))
    }

    /// The address that pays the fees on Solana, or that draws on permits on an EVM chain.
    pub async fn sender(&self, chain: &ChainConfig) -> Result<String, Unavailable> {
        let (status, body) = self.call(Route::Supported).await.map_err(down)?;
        let supported: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (scheme, member) = match chain.family {
            Family::Solana => (EXACT, "feePayer"),
            _ => (UPTO, FACILITATOR_ADDRESS),
        };
        let named =
            kind_for(&supported, scheme, &chain.id).and_then(|kind| kind["extra"][member].as_str());
        named.and_then(|named| chain.family.address(named).ok()).ok_or_else(|| {
            down(format!(
                "/supported (status {status}) names no {member} for {scheme} on {}",
                chain.id
            ))
        })
    }

    /// An answer that is no verdict on the payment is an outage, and not the buyer's fault.
    pub async fn verify(&self, request: &str) -> Result<VerifyResponse, Unavailable> {
        let (status, body) = self.call(Route::Verify(request)).await.map_err(down)?;
        let answer = object(&body).unwrap_or_default();
        let verdict = serde_json::from_value::<VerifyResponse>(answer.clone()).unwrap_or_default();
        let is_verdict = match verdict.invalid_reason.as_deref() {
            _ if verdict.is_valid => status == 200,
            Some(_) if self.is_own => can_be_verdict(status),
            Some(reason) => {
                can_be_verdict(status)
                    && meaning(reason).is_some_and(|it| it != Meaning::Misconfigured)
            }
            None => false,
        };
        match is_verdict {
            true => Ok(verdict),
            false => Err(down(format!("/verify gave no verdict: {}", summary(status, &answer)))),
        }
    }

    pub async fn settle(
        &self,
        request: &str,
        terms: &Requirements,
        verified_payer: Option<&str>,
    ) -> SettleVerdict {
        let (told, cause) = match self.call(Route::Settle(request)).await {
            Ok((status, body)) => match judge(status, &body, terms, verified_payer, self.is_own) {
                decided @ (SettleVerdict::Settled { .. } | SettleVerdict::Refused { .. }) => {
                    return decided;
                }
                told => (told, summary(status, &object(&body).unwrap_or_default())),
            },
            Err(NoAnswer { sent: true, cause }) => (SettleVerdict::Unclear(None), cause),
            Err(NoAnswer { sent: false, cause }) => (SettleVerdict::NotSent, cause),
        };
        tracing::warn!(network = terms.network, cause, "the facilitator's /settle gave no outcome");
        told
    }
}

/// An answer's status and code, for the log. The rest of it could repeat a signature.
fn summary(status: u16, answer: &Value) -> String {
    let codes = ["invalidReason", "errorReason", "errorType"].map(|name| answer[name].as_str());
    let code = codes.into_iter().flatten().find(|code| is_word(code) && !code.starts_with("0x"));
    let status = refusal_of_us(status).unwrap_or(format!("status {status}"));
    code.into_iter().fold(status, |status, code| format!("{status} ({code})"))
}

fn down(cause: impl std::fmt::Display) -> Unavailable {
    Unavailable::new("facilitator", cause)
}

fn object(body: &[u8]) -> Option<Value> {
    farebox_wire::json::parse(body).ok().filter(Value::is_object)
}

/// Whether an answer with this status can be about the payment, and not about us or the service.
fn can_be_verdict(status: u16) -> bool {
    matches!(status, 200 | 400 | 402 | 403 | 409 | 412 | 422)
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
) -> SettleVerdict {
    let answer = object(body).unwrap_or_default();
    if answer["success"] != true {
        return judge_failure(status, &answer, own);
    }
    let Ok(answer) = serde_json::from_value::<SettleResponse>(answer) else {
        return SettleVerdict::Unclear(None);
    };
    let same_payer = |(one, other): (&str, &str)| {
        one == other || one.starts_with("0x") && one.eq_ignore_ascii_case(other)
    };
    let counts = (200..300).contains(&status)
        && is_word(&answer.transaction)
        && answer.network == terms.network
        && answer.amount.is_none_or(|amount| amount == terms.amount)
        && answer.payer.as_deref().zip(verified_payer).is_none_or(same_payer);
    let response = String::from_utf8(body.into()).ok().filter(|text| text.len() <= MAX_ECHO_BYTES);
    match counts {
        true => SettleVerdict::Settled { transaction: answer.transaction, response },
        false => SettleVerdict::Unclear(None),
    }
}

fn judge_failure(status: u16, answer: &Value, own: bool) -> SettleVerdict {
    let named = ["transaction", "txHash"].map(|name| &answer[name]);
    let named = named.into_iter().find(|named| !named.is_null() && *named != "");
    let reason = answer["errorReason"].as_str();
    let is_final = |reason: &&str| match own {
        true => !OWN_UNCLEAR.contains(reason),
        // A transaction that was sent and failed may have lost a race to one that paid.
        false => {
            named.is_none()
                && meaning(reason).is_some_and(|it| it != Meaning::InvalidBeforeSettling)
        }
    };
    let about_us = reason.is_none_or(|reason| ABOUT_US.contains(&reason));
    match (status, reason.filter(is_final)) {
        (401 | 429, _) if named.is_none() => SettleVerdict::NotSent,
        (402 | 403, _) if named.is_none() && about_us => SettleVerdict::NotSent,
        (_, Some(reason)) if can_be_verdict(status) => {
            SettleVerdict::Refused { reason: reason.into() }
        }
        _ => SettleVerdict::Unclear(
            named.and_then(Value::as_str).filter(|hash| is_word(hash)).map(Into::into),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn told(status: u16, changes: Value) -> SettleVerdict {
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
            assert!(matches!(told(200, fine), SettleVerdict::Settled { .. }));
        }
        let refusal =
            |reason: &str| json!({"success": false, "transaction": "", "errorReason": reason});
        assert_eq!(
            told(400, refusal("insufficient_funds")),
            SettleVerdict::Refused { reason: "insufficient_funds".into() }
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
            assert!(
                matches!(told(status, changes.clone()), SettleVerdict::Unclear(_)),
                "{status} {changes}"
            );
        }
    }

    #[test]
    fn a_request_that_was_turned_away_unread_is_not_sent_unless_it_names_a_transaction() {
        for status in [401, 402, 403, 429] {
            let unread = json!({"success": null, "transaction": null, "errorType": "any"});
            assert_eq!(told(status, unread), SettleVerdict::NotSent);
            assert_eq!(
                told(status, json!({"success": false})),
                SettleVerdict::Unclear(Some("0x1".into()))
            );
        }
    }
}
