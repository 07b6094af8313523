//! PaymentIntents that the buyer confirms with Stripe, from their challenge until their capture.

use farebox_plane::Unavailable;
use farebox_wire::{STRIPE, SettlementId};

use super::{DECLINED, INTENTS, StripeBackend, client::StripeReply, down, id_of};
use crate::{
    backend::{
        Backend,
        pace::{Inquirer, Pace},
    },
    claim::error::FlowError,
};

const BATCH: u32 = 128;

impl StripeBackend {
    /// An intent that takes no money until it is captured. Returns its id and its client secret.
    pub async fn open_intent(
        &self,
        settlement: SettlementId,
        cents: u64,
        expires_ms: i64,
    ) -> Result<(String, String), Unavailable> {
        let StripeReply::Done(intent) =
            self.create(settlement, cents, &[("capture_method", "manual")]).await
        else {
            return Err(down());
        };
        let opened = id_of(&intent).zip(intent["client_secret"].as_str());
        let (id, secret) = opened.ok_or_else(down)?;
        self.intents.add_intent(id.to_owned(), settlement, expires_ms).await?;
        Ok((id.to_owned(), secret.to_owned()))
    }

    /// Checks that the buyer has confirmed `intent`, and that it holds the price.
    pub(super) async fn check_authorised(&self, intent: &str, cents: u64) -> Result<(), FlowError> {
        let found = self.retrieve(intent).await.ok_or_else(down)?;
        match found["status"].as_str() {
            Some("requires_capture")
                if found["amount_capturable"] == cents && found["currency"] == "usd" =>
            {
                Ok(())
            }
            Some("requires_capture" | "succeeded" | "canceled") => {
                Err(FlowError::rejected(DECLINED, "this PaymentIntent can no longer pay"))
            }
            _ => Err(FlowError::refused(
                402,
                "payment_not_confirmed",
                "confirm the PaymentIntent, and send the same quote again",
            )),
        }
    }

    /// Cancels an intent, unless it has ended already.
    async fn cancel(&self, intent: &str) -> Result<(), Unavailable> {
        match self.act(&format!("{INTENTS}/{intent}/cancel"), &[]).await {
            StripeReply::Done(_) | StripeReply::No(_) => Ok(()),
            _ => Err(down()),
        }
    }

    /// Frees the cards of buyers who confirmed an intent and never came for their answer. Stripe
    /// lets an intent be captured or cancelled and never both, so a late claim is safe.
    pub(super) async fn cancel_expired_intents(&self, pace: &Pace) -> Result<(), Unavailable> {
        let rate = self.abilities().inquiries_per_second;
        for (intent, settlement) in
            self.intents.expired_intents(self.clock.wall_ms(), BATCH).await?
        {
            match self.claims.get(settlement).await?.map(|claim| claim.progress) {
                Some(progress) if progress.settled_ms.is_some() => {}
                Some(progress) if progress.is_open() => continue,
                _ if !pace.take_turn(STRIPE, rate, settlement, Inquirer::Reconcile).await => {
                    continue;
                }
                _ => self.cancel(&intent).await?,
            }
            self.intents.forget_intent(intent).await?;
        }
        Ok(())
    }
}
