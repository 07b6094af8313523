//! Takes a card through Stripe, which has the last word on it. The store credits the publisher on the
//! ledger as it records the charge.

mod client;
mod finding;
mod intents;
mod refund;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_kit::{ApiError, Clock, Context, StartError, ids};
use farebox_plane::Unavailable;
use farebox_wire::{STRIPE, SettlementId};
use serde_json::Value;

use self::client::{Client, StripeReply};
use super::{Abilities, Backend, LedgerBackend, MoneyOutcome, Pace};
use crate::{
    claim::{
        Claim, credential::Authorization, error::FlowError, evidence::CardAction, refund::Refund,
        request::NewPayment,
    },
    store::{Quotes, Store},
};

const INTENTS: &str = "payment_intents";
/// Stripe may forget an idempotency key after a day, and would then act on it afresh.
const KEYS_LAST_MS: i64 = 23 * 60 * 60 * 1000;
const DECLINED: &str = "card_declined";

pub struct StripeBackend {
    claims: Arc<dyn Store>,
    intents: Arc<dyn Quotes>,
    client: Client,
    ledger: LedgerBackend,
    clock: Clock,
}

fn down() -> Unavailable {
    Unavailable::new(STRIPE, "it gave no usable answer")
}

fn declined() -> MoneyOutcome {
    MoneyOutcome::Refused { reason: DECLINED.into() }
}

/// An intent's id, if it can stand in a path.
fn id_of(intent: &Value) -> Option<&str> {
    intent["id"].as_str().filter(|id| {
        id.len() <= 255
            && id.starts_with("pi_")
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    })
}

impl StripeBackend {
    /// None unless the config has `[stripe]`.
    pub fn start(
        store: Arc<impl Store + Quotes + 'static>,
        context: &Context,
    ) -> Result<Option<Arc<Self>>, StartError> {
        let Some(config) = &context.config.stripe else { return Ok(None) };
        // Settling can take two calls.
        let client = Client::new(config, context.config.x402.chain_deadline() / 2)?;
        Ok(Some(Arc::new(Self {
            claims: store.clone(),
            intents: store.clone(),
            client,
            ledger: LedgerBackend::new(store, context),
            clock: context.clock.clone(),
        })))
    }

    /// The settlement id is the idempotency key, so one payment has one intent.
    async fn create(
        &self,
        settlement: SettlementId,
        cents: u64,
        more: &[(&str, &str)],
    ) -> StripeReply {
        let (id, cents) = (settlement.to_string(), cents.to_string());
        let common = [
            ("amount", cents.as_str()),
            ("currency", "usd"),
            ("automatic_payment_methods[enabled]", "true"),
            ("automatic_payment_methods[allow_redirects]", "never"),
            ("metadata[settlement]", &id),
        ];
        self.client.post(INTENTS, &id, &[&common, more].concat()).await
    }

    async fn retrieve(&self, intent: &str) -> Option<Value> {
        let StripeReply::Done(found) = self.client.get(&format!("{INTENTS}/{intent}"), &[]).await
        else {
            return None;
        };
        Some(found)
    }

    async fn search(&self, claim: &Claim) -> Option<Value> {
        let query = format!("metadata['settlement']:'{}'", claim.id);
        match self.client.get(&format!("{INTENTS}/search"), &[("query", &query)]).await {
            StripeReply::Done(found) => Some(found),
            _ => None,
        }
    }

    /// Cancels, captures or refunds, which Stripe itself allows only once. Each try has a new
    /// idempotency key, because Stripe would repeat an earlier failure for the same one.
    async fn act(&self, path: &str, form: &[(&str, &str)]) -> StripeReply {
        self.client.post(path, &ids::new_id("try"), form).await
    }

    async fn send(&self, claim: &Claim, action: &CardAction) -> StripeReply {
        match action {
            CardAction::Charge { token, field } => {
                self.create(
                    claim.id,
                    claim.amount.card_cents().unwrap_or_default(),
                    &[("confirm", "true"), (field, token)],
                )
                .await
            }
            CardAction::Capture { intent } => {
                self.client
                    .post(
                        &format!("{INTENTS}/{intent}/capture"),
                        &format!("{}-capture", claim.id),
                        &[],
                    )
                    .await
            }
        }
    }

    /// What an intent's state means for its claim. It is refused only once it can never succeed.
    async fn conclude(&self, claim: &Claim, intent: Option<Value>) -> MoneyOutcome {
        let Some((id, intent)) = intent.as_ref().and_then(|intent| Some((id_of(intent)?, intent)))
        else {
            return MoneyOutcome::InDoubt;
        };
        match intent["status"].as_str() {
            Some("succeeded")
                if intent["amount_received"].as_u64() == claim.amount.card_cents()
                    && intent["currency"] == "usd" =>
            {
                MoneyOutcome::Settled { tx_hash: Some(id.to_owned()), response: None }
            }
            Some("canceled" | "requires_payment_method") => declined(),
            Some("requires_action" | "requires_confirmation" | "requires_capture") => {
                match self.act(&format!("{INTENTS}/{id}/cancel"), &[]).await {
                    StripeReply::Done(_) => declined(),
                    _ => MoneyOutcome::InDoubt,
                }
            }
            _ => MoneyOutcome::InDoubt,
        }
    }

    /// Sending a charge again under its key gives the first answer. When that says nothing, or the
    /// key is too old, the intent is searched for.
    async fn find_charge(&self, claim: &Claim, action: &CardAction) -> MoneyOutcome {
        let key_lasts = self.clock.wall_ms() < claim.created_ms + KEYS_LAST_MS;
        match if key_lasts { self.send(claim, action).await } else { StripeReply::Unclear } {
            StripeReply::Done(first) => {
                return self
                    .conclude(claim, self.retrieve(id_of(&first).unwrap_or_default()).await)
                    .await;
            }
            StripeReply::No(error) if error["type"] == "card_error" => return declined(),
            // Stripe checks a request before it looks its key up, so this may not be the first answer.
            StripeReply::No(_) | StripeReply::NotSent | StripeReply::Unclear => {}
        }
        let Some(found) = self.search(claim).await else { return MoneyOutcome::InDoubt };
        match id_of(&found["data"][0]) {
            Some(intent) => self.conclude(claim, self.retrieve(intent).await).await,
            None if !key_lasts && found["data"].as_array().is_some_and(Vec::is_empty) => declined(),
            None => MoneyOutcome::InDoubt,
        }
    }
}

pub fn is_payment_intent(id: &str) -> bool {
    let is_plain =
        |rest: &str| rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    id.strip_prefix("pi_").is_some_and(|rest| !rest.is_empty() && is_plain(rest))
}

fn action_of(evidence: &Option<String>) -> Option<CardAction> {
    serde_json::from_str(evidence.as_ref()?).ok()
}

#[async_trait]
impl Backend for StripeBackend {
    fn name(&self) -> &'static str {
        STRIPE
    }

    fn network(&self) -> &str {
        STRIPE
    }

    /// An inquiry makes up to three calls. Stripe allows 25 a second, and 20 searches.
    fn abilities(&self) -> Abilities {
        Abilities {
            schemes: &[STRIPE],
            can_void: true,
            can_split: true,
            inquiries_per_second: Some(2),
            ..Abilities::default()
        }
    }

    async fn verify(
        &self,
        payment: &NewPayment<'_>,
        found: &mut Authorization,
    ) -> Result<(), FlowError> {
        match action_of(&found.evidence) {
            Some(CardAction::Capture { intent }) => {
                self.check_authorised(&intent, payment.quote.cents()?).await
            }
            _ => Ok(()),
        }
    }

    async fn tidy(&self, pace: &Pace) -> Result<(), Unavailable> {
        self.cancel_expired_intents(pace).await
    }

    async fn settle(&self, claim: &Claim, _: Duration) -> MoneyOutcome {
        let Some(action) = action_of(&claim.evidence) else { return MoneyOutcome::NotSent };
        match (self.send(claim, &action).await, &action) {
            (StripeReply::Done(intent), _) => self.conclude(claim, Some(intent)).await,
            (StripeReply::No(_), CardAction::Charge { .. }) => declined(),
            (StripeReply::No(_), CardAction::Capture { intent }) => {
                self.conclude(claim, self.retrieve(intent).await).await
            }
            (StripeReply::NotSent, _) => MoneyOutcome::NotSent,
            (StripeReply::Unclear, _) => MoneyOutcome::InDoubt,
        }
    }

    async fn inquire(&self, claim: &Claim, wanted: bool) -> MoneyOutcome {
        match action_of(&claim.evidence) {
            Some(CardAction::Capture { intent }) => {
                if wanted {
                    self.act(&format!("{INTENTS}/{intent}/capture"), &[]).await;
                }
                self.conclude(claim, self.retrieve(&intent).await).await
            }
            Some(charge) => self.find_charge(claim, &charge).await,
            None => MoneyOutcome::InDoubt,
        }
    }

    async fn check_finding(&self, claim: &Claim, tx_hash: Option<&str>) -> Result<bool, ApiError> {
        match tx_hash {
            Some(intent) => self.check_paid_by(claim, intent).await.map(|()| true),
            None => self.check_never_paid(claim).await,
        }
    }

    async fn check_refund(&self, claim: &Claim, refund: &Refund) -> Result<(), ApiError> {
        self.ledger.check_refund(claim, refund).await?;
        refund::cents(refund)
            .map(drop)
            .ok_or_else(|| ApiError::invalid("amount: a card is refunded in whole cents"))
    }

    async fn refund(&self, claim: &Claim, refund: &Refund) -> MoneyOutcome {
        self.refund_card(claim, refund).await
    }

    async fn void(&self, claim: &Claim) -> Result<(), Unavailable> {
        match self
            .act(
                "refunds",
                &[("payment_intent", claim.progress.tx_hash.as_deref().unwrap_or_default())],
            )
            .await
        {
            StripeReply::Done(refund)
                if refund["status"] == "succeeded" || refund["status"] == "pending" =>
            {
                Ok(())
            }
            // The buyer has the money back, from an earlier try or from the bank.
            StripeReply::No(error)
                if error["code"] == "charge_already_refunded"
                    || error["code"] == "charge_disputed" =>
            {
                Ok(())
            }
            _ => Err(down()),
        }
    }
}
