//! Serves a new payment from an earlier one. The new one is stored as spent, and never charged.

use std::sync::Arc;

use farebox_plane::rail::Outcome;

use super::Flow;
use crate::{
    claim::{
        Claim, Frozen,
        error::FlowError,
        request::{PaymentRequest, PresentedPayment},
        state::{ClaimStatus, DeliveryState, Event, Progress},
    },
    store::{Change, CoverSearch},
};

impl Flow {
    /// Serves a new, verified payment from an earlier one if it can: one with the same idempotency
    /// key, one that redirects here, or one that went unserved. If it cannot, it sets the
    /// `key_turn` of `new`.
    pub async fn serve_from_earlier(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        new: &mut Claim,
    ) -> Result<Option<Outcome>, FlowError> {
        if let Some(key) = new.idempotency_key
            && let Some(outcome) = Box::pin(self.serve_by_key(request, payment, new, key)).await?
        {
            return Ok(Some(outcome));
        }
        let (as_target, steady_ms) = (payment.as_target, self.now().steady_ms);
        let search = CoverSearch { new: new.frozen.clone(), as_target, steady_ms };
        let mut able = self.store.able_to_cover(search).await?;
        able.retain(|earlier| {
            let is_for_this = payment.follows(earlier) || payment.is_for(earlier.fingerprint);
            // What one request was charged says nothing of what another costs.
            let suits_any = earlier.upto.is_none() && !self.is_reserved(earlier);
            same_payer(earlier, new) && (is_for_this || suits_any)
        });
        // Payments that arrive together start at different claims, so that few of them race.
        let start = usize::from(new.id.0[0]) % able.len().max(1);
        able.rotate_left(start);
        able.sort_by_key(|earlier| {
            (!payment.follows(earlier), !payment.is_for(earlier.fingerprint))
        });
        for earlier in able {
            if let Some(outcome) = Box::pin(self.cover(request, payment, new, earlier)).await? {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    }

    /// A buyer who sent an idempotency key and heard no outcome will send that payment again. For
    /// the time of a lease, their other requests must not use it up.
    fn is_reserved(&self, claim: &Claim) -> bool {
        let (progress, now) = (&claim.progress, self.now());
        let idle_since_ms = progress.delivery_ms.max(progress.settled_ms).unwrap_or(0);
        claim.idempotency_key.is_some()
            && match progress.delivery {
                DeliveryState::Failed => false,
                DeliveryState::Leased => true,
                _ => now.wall_ms < idle_since_ms + now.timers.lease_ms.0 as i64,
            }
    }

    async fn serve_by_key(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        new: &mut Claim,
        key: [u8; 32],
    ) -> Result<Option<Outcome>, FlowError> {
        let keyed = self.store.key_holder(&new.signer, key).await?;
        let last_turn = keyed.as_ref().and_then(|keyed| keyed.key_turn);
        if let Some(keyed) = keyed {
            let (same_payer, same_request) =
                (same_payer(&keyed, new), payment.is_for(keyed.fingerprint));
            let earlier = self.paying_claim(keyed).await?;
            // A client keeps its key when it follows a redirect.
            let served = earlier.progress.served;
            let follows = payment.follows(&earlier)
                || served.hops > 0 && served.request.is_some_and(|last| payment.is_for(last));
            if !(same_payer && (same_request || follows)) {
                return Err(FlowError::key_reused());
            }
            let earlier = self.await_lease(earlier).await?;
            if let Some(outcome) = self.cover(request, payment, new, earlier).await? {
                return Ok(Some(outcome));
            }
        }
        Arc::make_mut(&mut new.frozen).key_turn = Some(last_turn.map_or(0, |turn| turn + 1));
        Ok(None)
    }

    /// Lets `earlier` stand in for `new`. None means that `earlier` has nothing left to give.
    async fn cover(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        new: &Claim,
        earlier: Claim,
    ) -> Result<Option<Outcome>, FlowError> {
        if earlier.id == new.id {
            return Err(FlowError::Raced);
        }
        let earlier = self.resolve(earlier).await?;
        let frozen = Frozen {
            covered_by: Some(earlier.id),
            evidence: None,
            pass: None,
            ..Frozen::clone(new)
        };
        let spent = Claim { frozen: frozen.into(), progress: Progress::covered(self.now()) };
        let spend = Change { insert: Some(spent), ..Change::default() };
        if payment.follows(&earlier) {
            return match new.amount <= earlier.charge() {
                true => self.follow(request, payment, earlier, new.amount, spend).await.map(Some),
                false => Ok(None),
            };
        }
        match self.status(&earlier) {
            ClaimStatus::Redeemable => {
                self.redeem(request, payment, earlier, new.id, spend).await.map(Some)
            }
            // The next three are reached only through an idempotency key. If a request with
            // another key was served from this payment, this one is still to be bought.
            ClaimStatus::Delivered | ClaimStatus::Redirected
                if earlier.progress.served_key != new.idempotency_key =>
            {
                Ok(None)
            }
            ClaimStatus::InFlight => Err(FlowError::in_flight().naming(earlier.id)),
            ClaimStatus::Delivered | ClaimStatus::Redirected => {
                self.write(spend).await?;
                self.replay(request, earlier).await.map(Some)
            }
            ClaimStatus::Unsent => self.advance(earlier, Event::Abandon).await.map(|_| None),
            ClaimStatus::Void | ClaimStatus::Owed => Ok(None),
            ClaimStatus::InDoubt
            | ClaimStatus::Exhausted
            | ClaimStatus::Voiding
            | ClaimStatus::Covered => Err(FlowError::Raced),
        }
    }
}

/// One signer can hold the keys of two orgs, and neither may spend what the other paid.
fn same_payer(earlier: &Claim, new: &Claim) -> bool {
    earlier.payer.as_ref().zip(new.payer.as_ref()).is_none_or(|(earlier, new)| earlier == new)
}
