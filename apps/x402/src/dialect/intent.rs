//! Direct Stripe mode: the 402 names a PaymentIntent, the buyer confirms it with Stripe, and then
//! sends back the quote.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{Context, rate::RateMeter};
use farebox_plane::{
    Unavailable,
    rail::{self, Header},
};
use farebox_wire::{STRIPE, SettlementId, accept_payment::PaymentMethod};
use futures_util::future::BoxFuture;
use serde_json::json;

use super::{Dialect, Draft, Habits, QuoteTokens, Quoted, payment_auth};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

const MINUTE_MS: i64 = 60_000;
/// An org, or all anonymous callers together, may open this many times one address's intents.
const CROWD: i64 = 20;

/// Makes the PaymentIntent for a settlement id, an amount in cents and an expiry. It gives the
/// intent's id and its client secret.
pub type OpenIntent = Box<
    dyn Fn(SettlementId, u64, i64) -> BoxFuture<'static, Result<(String, String), Unavailable>>
        + Send
        + Sync,
>;

pub struct Intent {
    tokens: Arc<QuoteTokens>,
    /// None while the mode is off. The dialect then only resumes the claims that it made earlier.
    open: Option<OpenIntent>,
    opened: RateMeter,
    context: Context,
}

impl Intent {
    pub fn new(tokens: &Arc<QuoteTokens>, open: Option<OpenIntent>, context: &Context) -> Self {
        let open = open.filter(|_| context.config.stripe.as_ref().is_some_and(|it| it.direct));
        Self {
            tokens: tokens.clone(),
            open,
            opened: RateMeter::default(),
            context: context.clone(),
        }
    }

    /// Counts an intent that is about to be made, against its caller's address and its org.
    fn admit(&self, request: &PaymentRequest) -> Result<(), FlowError> {
        let rate = self.context.config.stripe.as_ref().map_or(1, |it| it.intents_per_minute.get());
        let (cost_ms, now_ms) = (MINUTE_MS / i64::from(rate), self.context.clock.steady_ms());
        let counted = match &request.principal {
            Some(caller) => vec![(caller.org.as_str(), cost_ms / CROWD)],
            None => vec![(request.client.as_str(), cost_ms), ("anyone", cost_ms / CROWD)],
        };
        if counted
            .iter()
            .any(|(who, cost_ms)| self.opened.add(who, 0, now_ms) + cost_ms > MINUTE_MS)
        {
            let message = "too many PaymentIntents were asked for; slow down";
            let wait_secs = (cost_ms / 1000 + 1) as u32;
            return Err(FlowError::refused(429, "too_many_intents", message).retry_after(wait_secs));
        }
        counted.iter().for_each(|(who, cost_ms)| _ = self.opened.add(who, *cost_ms, now_ms));
        Ok(())
    }
}

#[async_trait]
impl Dialect for Intent {
    fn habits(&self) -> Habits {
        let method = Some(PaymentMethod::Stripe);
        Habits { method, needs_tls: true, is_on_request: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        *carrier == Carrier::Named(rail::Dialect::StripeIntent)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        Ok(Credential::Implied { scheme: STRIPE, network: STRIPE, payload: json!({"quote": text}) })
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        _: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let claims = self
            .tokens
            .check(request, quote, PaymentMethod::Stripe, request.payment_text())
            .await?;
        if claims.intent.is_none() || self.rank(request, quote).is_none() {
            return Err(FlowError::bad_quote(
                "the quote has no PaymentIntent; ask with Accept-Payment: stripe;intent=payment_intent",
            ));
        }
        Ok(Echo { challenge: Some((claims.jti, claims.exp * 1000)), ..Echo::default() })
    }

    fn rank(&self, request: &PaymentRequest, quote: &Quote) -> Option<usize> {
        request.http.as_ref().and(self.open.as_ref()).and(quote.position_of(STRIPE))
    }

    async fn challenge(&self, draft: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        let Some(open) = &self.open else { return Ok(None) };
        self.admit(draft.request)?;
        let mut claims =
            self.tokens.draft(draft.request, draft.quote, PaymentMethod::Stripe).claims;
        let settlement = SettlementId::of_intent(&claims.jti);
        let (id, secret) = open(settlement, draft.quote.cents()?, claims.exp * 1000).await?;
        claims.intent = Some(id);
        Ok(Some(Quoted { claims, client_secret: Some(secret) }))
    }

    fn receipt(&self, _: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        payment_auth::receipt(claim)
    }
}
