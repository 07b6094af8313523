//! Payment authentication: a challenge in `WWW-Authenticate`, and a card's shared payment token in
//! `Authorization: Payment`.

use std::{cmp::Ordering, sync::Arc};

use async_trait::async_trait;
use axum::http::StatusCode;
use farebox_kit::Context;
use farebox_plane::rail::{self, Header, Rendering};
use farebox_wire::{
    STRIPE,
    accept_payment::PaymentMethod,
    payment_auth::{self, Challenge, PAYMENT_RECEIPT, PROBLEM_JSON, Problem},
};
use serde_json::json;
use url::Url;

use super::{Dialect, Draft, Habits, QuoteTokens, Quoted, json_body};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

pub struct PaymentAuth {
    tokens: Arc<QuoteTokens>,
    context: Context,
}

impl PaymentAuth {
    pub fn new(tokens: &Arc<QuoteTokens>, context: &Context) -> Self {
        Self { tokens: tokens.clone(), context: context.clone() }
    }
}

#[async_trait]
impl Dialect for PaymentAuth {
    fn habits(&self) -> Habits {
        Habits { method: Some(PaymentMethod::Mpp), needs_tls: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        *carrier == Carrier::Named(rail::Dialect::PaymentAuth)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let payment_auth::Credential { challenge, spt } = payment_auth::Credential::parse(text)?;
        let payload = json!({"challenge": challenge.id, "terms": challenge.slots(), "token": spt});
        Ok(Credential::Implied { scheme: STRIPE, network: STRIPE, payload })
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        _: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        self.rank(request, quote).ok_or(Problem::MethodUnsupported)?;
        let live = self.tokens.keys.live().await?;
        let keys: Vec<_> = live.all.iter().map(|key| key.binding.clone()).collect();
        let charge = payment_auth::Credential::parse(request.payment_text())?.verify(
            &keys,
            &realm(request),
            self.context.clock.wall_ms() / 1000,
            request.digest().as_deref(),
        )?;
        let nonce = charge.opaque["intent_id"]
            .as_str()
            .filter(|_| charge.opaque["route"] == request.route().as_str())
            .ok_or(Problem::InvalidChallenge)?;
        match charge.cents.cmp(&quote.cents()?) {
            Ordering::Less => Err(Problem::PaymentInsufficient.into()),
            Ordering::Greater => Err(Problem::InvalidChallenge.into()),
            Ordering::Equal => Ok(Echo {
                terms: None,
                challenge: Some((nonce.into(), charge.expires_secs * 1000)),
                quote: self.tokens.check_beside(request, quote, PaymentMethod::Mpp).await?,
            }),
        }
    }

    fn rank(&self, request: &PaymentRequest, quote: &Quote) -> Option<usize> {
        request
            .http
            .as_ref()
            .and(self.context.config.stripe.as_ref())
            .and(quote.position_of(STRIPE))
    }

    /// The challenge shares its nonce and its expiry with the quote.
    async fn challenge(&self, draft: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        let Some(stripe) = &self.context.config.stripe else { return Ok(None) };
        let quoted = self.tokens.draft(draft.request, draft.quote, PaymentMethod::Mpp);
        let claims = &quoted.claims;
        let charge =
            payment_auth::charge_request(draft.quote.cents()?, &claims.jti, &stripe.network_id);
        let opaque = json!({"intent_id": claims.jti, "provider": STRIPE, "route": claims.route});
        let challenge = Challenge::new(
            &self.tokens.keys.live().await?.signing().binding,
            &realm(draft.request),
            &charge,
            claims.exp,
            draft.request.digest(),
            Some(&opaque),
        );
        let value = challenge.render().ok_or_else(|| {
            FlowError::refused(500, "challenge_too_large", "the challenge would be over 8 KiB")
        })?;
        draft.headers.push(Header::new("www-authenticate", value));
        Ok(Some(quoted))
    }

    fn explain(&self, draft: &mut Draft<'_>, is_alone: bool) {
        if is_alone {
            draft.body = problem(402, "payment_required");
        }
    }

    fn receipt(&self, _: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        receipt(claim)
    }

    fn reword(&self, status: u16, reason: &str) -> Option<Rendering> {
        problem(status, reason)
    }
}

/// `Payment-Receipt`, once the money has moved.
pub fn receipt(claim: &Claim) -> Vec<Header> {
    let intent = claim.progress.tx_hash.as_deref().unwrap_or_default();
    let header = |ms: i64| Header::new(PAYMENT_RECEIPT, payment_auth::receipt(intent, ms / 1000));
    claim.progress.settled_ms.map(header).into_iter().collect()
}

fn realm(request: &PaymentRequest) -> String {
    Url::parse(&request.url)
        .ok()
        .and_then(|url| url.host_str().map(String::from))
        .unwrap_or_default()
}

/// The problem document for one of the flow's reasons, if that status has one.
fn problem(status: u16, reason: &str) -> Option<Rendering> {
    let body = match (Problem::of_code(reason), status) {
        (_, 413 | 421 | 500) => return None,
        (Some(problem), _) => problem.document(status),
        (None, 402) if reason == "payment_required" => Problem::PaymentRequired.document(status),
        (None, 402) if ["payment_spent", "invalid_transaction_state", "invalid_quote"].contains(&reason) => Problem::InvalidChallenge.document(status),
        (None, 402) => Problem::VerificationFailed.document(status),
        (None, _) => json!({"type": "about:blank", "title": StatusCode::from_u16(status).ok()?.canonical_reason(), "status": status}).to_string(),
    };
    Some(json_body(PROBLEM_JSON, body))
}

impl From<Problem> for FlowError {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::MethodUnsupported => Self::refused(400, problem.code(), problem.title()),
            _ => Self::rejected(problem.code(), problem.title()),
        }
    }
}
