//! Refunds a card. The ledger goes first, so that nobody is refunded with money that the payee lacks.

use serde_json::Value;

use super::{StripeBackend, client::StripeReply};
use crate::{
    backend::{Backend, MoneyOutcome},
    claim::{Claim, refund::Refund},
};

const REFUNDS: &str = "refunds";
const REFUSED: &str = "refund_refused";
/// Stripe's largest page. A payment has at most that many live refunds.
const PAGE: &str = "100";

pub fn cents(refund: &Refund) -> Option<u64> {
    refund.amount.micros().is_multiple_of(10_000).then_some(refund.amount.micros() / 10_000)
}

impl StripeBackend {
    pub(super) async fn refund_card(&self, claim: &Claim, refund: &Refund) -> MoneyOutcome {
        let done = self.ledger.refund(claim, refund).await;
        if !matches!(done, MoneyOutcome::Settled { .. }) {
            return done;
        }
        match self.send_refund(claim, refund).await.as_ref().map(|made| made["status"].as_str()) {
            Some(Some("succeeded")) => done,
            Some(None | Some("failed" | "canceled"))
                if self.ledger.undo_refund(refund).await.is_ok() =>
            {
                MoneyOutcome::Refused { reason: REFUSED.into() }
            }
            _ => MoneyOutcome::InDoubt,
        }
    }

    /// Stripe's refund, or null if it will never make one. None means that we cannot tell.
    ///
    /// It is looked for first, since Stripe keeps a failure under a key, and forgets a key in a day.
    async fn send_refund(&self, claim: &Claim, refund: &Refund) -> Option<Value> {
        let intent = claim.progress.tx_hash.as_deref()?;
        let found = self.find_refund(intent, refund).await?;
        if !found.is_null() {
            return Some(found);
        }
        let form = [
            ("payment_intent", intent),
            ("amount", &cents(refund)?.to_string()),
            ("metadata[refund]", &refund.id),
        ];
        match self.client.post(REFUNDS, &refund.id, &form).await {
            StripeReply::Done(made) => made["status"].is_string().then_some(made),
            StripeReply::No(_) => self.find_refund(intent, refund).await,
            StripeReply::NotSent | StripeReply::Unclear => None,
        }
    }

    async fn find_refund(&self, intent: &str, refund: &Refund) -> Option<Value> {
        let StripeReply::Done(list) =
            self.client.get(REFUNDS, &[("payment_intent", intent), ("limit", PAGE)]).await
        else {
            return None;
        };
        let ours =
            list["data"].as_array()?.iter().find(|made| made["metadata"]["refund"] == *refund.id);
        ours.cloned().or((list["has_more"] != true).then_some(Value::Null))
    }
}
