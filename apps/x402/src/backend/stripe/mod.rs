//! Takes a card through Stripe, and credits the publisher on the ledger. Stripe has the last word on
//! the card, and the ledger's idempotency makes the credit happen once.

mod client;
mod refund;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_kit::{
    ApiError, Clock, Context, StartError,
    config::{StripeConfig, TokenField},
    ids,
};
use farebox_plane::{Unavailable, Wallet};
use farebox_wire::{
    STRIPE, SettlementId, Usd,
    x402::{Reason, Requirements},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::client::{Client, Said};
use super::{Backend, LedgerBackend, Movement, Offered, Stop, Verified};
use crate::{claim::Claim, refund::Refund};

const INTENTS: &str = "payment_intents";
/// Stripe may forget an idempotency key after a day, and would then act on it afresh.
const KEYS_LAST_MS: i64 = 23 * 60 * 60 * 1000;
const DECLINED: &str = "card_declined";

/// A claim's evidence. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// `field` is kept, since a request that is sent again must be the same.
    Charge {
        token: String,
        field: String,
    },
    Capture {
        intent: String,
    },
}

pub struct StripeBackend {
    pub config: StripeConfig,
    client: Client,
    ledger: LedgerBackend,
    clock: Clock,
}

fn down() -> Unavailable {
    Unavailable::new(STRIPE, "it gave no usable answer")
}

fn declined() -> Movement {
    Movement::Refused { reason: DECLINED.into() }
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
    pub fn start(context: &Context) -> Result<Option<Arc<Self>>, StartError> {
        let Some(config) = context.config.stripe.clone() else { return Ok(None) };
        // Settling can take two calls.
        let client = Client::new(&config, context.config.x402.chain_deadline() / 2)?;
        Ok(Some(Arc::new(Self {
            config,
            client,
            ledger: LedgerBackend::new(&context.peers),
            clock: context.clock.clone(),
        })))
    }

    pub fn token_field(&self) -> &'static str {
        match self.config.token_field {
            TokenField::Nested => "payment_method_data[shared_payment_granted_token]",
            TokenField::TopLevel => "shared_payment_granted_token",
        }
    }

    /// The settlement id is the idempotency key, so one payment has one intent.
    async fn create(&self, settlement: SettlementId, cents: u64, more: &[(&str, &str)]) -> Said {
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

    /// An intent that takes no money until it is captured. Returns its id and its client secret.
    pub async fn open_intent(
        &self,
        settlement: SettlementId,
        cents: u64,
    ) -> Result<(String, String), Unavailable> {
        let Said::Done(intent) =
            self.create(settlement, cents, &[("capture_method", "manual")]).await
        else {
            return Err(down());
        };
        let opened = id_of(&intent).zip(intent["client_secret"].as_str());
        opened.map(|(id, secret)| (id.to_owned(), secret.to_owned())).ok_or_else(down)
    }

    async fn retrieve(&self, intent: &str) -> Option<Value> {
        let Said::Done(found) = self.client.get(&format!("{INTENTS}/{intent}"), &[]).await else {
            return None;
        };
        Some(found)
    }

    /// Checks that the buyer has confirmed `intent`, and that it holds the price.
    pub async fn check_authorised(&self, intent: &str, cents: u64) -> Result<(), Stop> {
        let found = self.retrieve(intent).await.ok_or_else(down)?;
        match found["status"].as_str() {
            Some("requires_capture")
                if found["amount_capturable"] == cents && found["currency"] == "usd" =>
            {
                Ok(())
            }
            Some("requires_capture" | "succeeded" | "canceled") => {
                Err(Stop::rejected(DECLINED, "this PaymentIntent can no longer pay"))
            }
            _ => Err(Stop::refused(
                402,
                "payment_not_confirmed",
                "confirm the PaymentIntent, and send the same quote again",
            )),
        }
    }

    /// For what an object's own state allows only once. Stripe keeps even a failure under its key,
    /// so each try has a new one.
    async fn act(&self, path: &str, form: &[(&str, &str)]) -> Said {
        self.client.post(path, &ids::new_id("try"), form).await
    }

    /// Cancels an intent, unless it has ended already.
    pub async fn cancel(&self, intent: &str) -> Result<(), Unavailable> {
        match self.act(&format!("{INTENTS}/{intent}/cancel"), &[]).await {
            Said::Done(_) | Said::No(_) => Ok(()),
            _ => Err(down()),
        }
    }

    async fn send(&self, claim: &Claim, order: &Order) -> Said {
        match order {
            Order::Charge { token, field } => {
                self.create(
                    claim.id,
                    claim.amount.card_cents().unwrap_or_default(),
                    &[("confirm", "true"), (field, token)],
                )
                .await
            }
            Order::Capture { intent } => {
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
    async fn conclude(&self, claim: &Claim, intent: Option<Value>) -> Movement {
        let Some((id, intent)) = intent.as_ref().and_then(|intent| Some((id_of(intent)?, intent)))
        else {
            return Movement::InDoubt;
        };
        match intent["status"].as_str() {
            Some("succeeded")
                if intent["amount_received"].as_u64() == claim.amount.card_cents()
                    && intent["currency"] == "usd" =>
            {
                match self.ledger.settle(claim, Duration::ZERO).await {
                    Movement::Settled { .. } => {
                        Movement::Settled { tx_hash: Some(id.to_owned()), response: None }
                    }
                    _ => Movement::InDoubt,
                }
            }
            Some("canceled" | "requires_payment_method") => declined(),
            Some("requires_action" | "requires_confirmation" | "requires_capture") => {
                match self.act(&format!("{INTENTS}/{id}/cancel"), &[]).await {
                    Said::Done(_) => declined(),
                    _ => Movement::InDoubt,
                }
            }
            _ => Movement::InDoubt,
        }
    }

    /// Sending a charge again under its key gives the first answer. When that says nothing, or the
    /// key is too old, the intent is searched for.
    async fn find_charge(&self, claim: &Claim, order: &Order) -> Movement {
        let key_lasts = self.clock.wall_ms() < claim.created_ms + KEYS_LAST_MS;
        match if key_lasts { self.send(claim, order).await } else { Said::Unclear } {
            Said::Done(first) => {
                return self
                    .conclude(claim, self.retrieve(id_of(&first).unwrap_or_default()).await)
                    .await;
            }
            Said::No(error) if error["type"] == "card_error" => return declined(),
            // Stripe checks a request before it looks its key up, so this may not be the first answer.
            Said::No(_) | Said::NotSent | Said::Unclear => {}
        }
        let query = format!("metadata['settlement']:'{}'", claim.id);
        let Said::Done(found) =
            self.client.get(&format!("{INTENTS}/search"), &[("query", &query)]).await
        else {
            return Movement::InDoubt;
        };
        match id_of(&found["data"][0]) {
            Some(intent) => self.conclude(claim, self.retrieve(intent).await).await,
            None if !key_lasts && found["data"].as_array().is_some_and(Vec::is_empty) => declined(),
            None => Movement::InDoubt,
        }
    }

    /// An operator can settle a doubt without the ledger, so each second phase repeats the first.
    async fn credit(&self, claim: &Claim) -> Result<(), Unavailable> {
        match self.ledger.settle(claim, Duration::ZERO).await {
            Movement::InDoubt => Err(Unavailable::new("ledger", "it did not take a card's credit")),
            _ => Ok(()),
        }
    }
}

fn order_of(claim: &Claim) -> Option<Order> {
    serde_json::from_str(claim.evidence.as_ref()?).ok()
}

#[async_trait]
impl Backend for StripeBackend {
    fn name(&self) -> &'static str {
        STRIPE
    }

    fn network(&self) -> &str {
        STRIPE
    }

    async fn terms(&self, _: Usd, _: &Wallet) -> Result<Option<Requirements>, Unavailable> {
        Ok(None)
    }

    async fn verify(&self, _: Offered<'_>) -> Result<Verified, Stop> {
        Err(Stop::invalid(Reason::InvalidNetwork, "a card does not pay by x402"))
    }

    async fn settle(&self, claim: &Claim, _: Duration) -> Movement {
        let Some(order) = order_of(claim) else { return Movement::NotSent };
        match (self.send(claim, &order).await, &order) {
            (Said::Done(intent), _) => self.conclude(claim, Some(intent)).await,
            (Said::No(_), Order::Charge { .. }) => declined(),
            (Said::No(_), Order::Capture { intent }) => {
                self.conclude(claim, self.retrieve(intent).await).await
            }
            (Said::NotSent, _) => Movement::NotSent,
            (Said::Unclear, _) => Movement::InDoubt,
        }
    }

    async fn inquire(&self, claim: &Claim, wanted: bool) -> Movement {
        match order_of(claim) {
            Some(Order::Capture { intent }) => {
                if wanted {
                    self.act(&format!("{INTENTS}/{intent}/capture"), &[]).await;
                }
                self.conclude(claim, self.retrieve(&intent).await).await
            }
            Some(charge) => self.find_charge(claim, &charge).await,
            None => Movement::InDoubt,
        }
    }

    async fn check_refund(&self, claim: &Claim, refund: &Refund) -> Result<(), ApiError> {
        self.ledger.check_refund(claim, refund).await?;
        refund::cents(refund)
            .map(drop)
            .ok_or_else(|| ApiError::invalid("amount: a card is refunded in whole cents"))
    }

    async fn refund(&self, claim: &Claim, refund: &Refund) -> Movement {
        self.refund_card(claim, refund).await
    }

    /// An inquiry makes up to three calls. Stripe allows 25 a second, and 20 searches.
    fn inquiries_per_second(&self) -> Option<u32> {
        Some(2)
    }

    fn can_void(&self) -> bool {
        true
    }

    async fn confirm(&self, claim: &Claim) -> Result<(), Unavailable> {
        self.credit(claim).await?;
        self.ledger.confirm(claim).await
    }

    async fn void(&self, claim: &Claim) -> Result<(), Unavailable> {
        self.credit(claim).await?;
        self.ledger.void(claim).await?;
        match self
            .act(
                "refunds",
                &[("payment_intent", claim.progress.tx_hash.as_deref().unwrap_or_default())],
            )
            .await
        {
            Said::Done(refund)
                if refund["status"] == "succeeded" || refund["status"] == "pending" =>
            {
                Ok(())
            }
            // The buyer has the money back, from an earlier try or from the bank.
            Said::No(error)
                if error["code"] == "charge_already_refunded"
                    || error["code"] == "charge_disputed" =>
            {
                Ok(())
            }
            _ => Err(down()),
        }
    }
}
