//! Checks what an operator says of a card payment in doubt against Stripe.

use farebox_kit::ApiError;

use super::{INTENTS, StripeBackend, client::StripeReply, id_of, is_payment_intent};
use crate::{
    backend::{Backend, MoneyOutcome},
    claim::Claim,
};

fn unanswered() -> ApiError {
    ApiError::unavailable("Stripe is not answering, so this cannot be checked; try again")
}

impl StripeBackend {
    pub(super) async fn check_paid_by(&self, claim: &Claim, id: &str) -> Result<(), ApiError> {
        if !is_payment_intent(id) {
            return Err(ApiError::invalid("txHash: for a card, give the id of its PaymentIntent"));
        }
        match self.client.get(&format!("{INTENTS}/{id}"), &[]).await {
            StripeReply::Done(intent)
                if intent["metadata"]["settlement"] == claim.id.to_string()
                    && intent["status"] == "succeeded" =>
            {
                Ok(())
            }
            StripeReply::Done(_) => Err(ApiError::conflict(
                "txHash: this PaymentIntent has not succeeded, or is another payment's",
            )),
            StripeReply::No(_) => {
                Err(ApiError::conflict("txHash: Stripe has no such PaymentIntent"))
            }
            StripeReply::NotSent | StripeReply::Unclear => Err(unanswered()),
        }
    }

    /// False if Stripe shows no intent at all, which is no proof, since its search lags.
    pub(super) async fn check_never_paid(&self, claim: &Claim) -> Result<bool, ApiError> {
        let intent = match self.inquire(claim, false).await {
            MoneyOutcome::Refused { .. } => return Ok(true),
            MoneyOutcome::Settled { tx_hash, .. } => tx_hash,
            _ => {
                id_of(&self.search(claim).await.ok_or_else(unanswered)?["data"][0]).map(Into::into)
            }
        };
        intent.map_or(Ok(false), |id| {
            Err(ApiError::conflict(format!(
                "outcome: Stripe has {id} for it, which has not failed"
            )))
        })
    }
}
