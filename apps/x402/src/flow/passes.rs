//! Passes: one payment opens a listing to its signer for a time. Recording the pass is the payment's
//! delivery. Each later request is stored as spent and never charged, so its credential works once.

use std::sync::Arc;

use farebox_kit::clock::rfc3339;
use farebox_plane::rail::{CompleteRequest, Header, Outcome, Receipt};
use farebox_wire::Usd;

use super::{Flow, deliver::targets, verify::Verified};
use crate::{
    claim::{
        Claim, Frozen, Pass,
        error::FlowError,
        quote::Quote,
        request::{PaymentRequest, PresentedPayment},
        state::{ClaimStatus, DeliveryState, Event, PaymentState, Progress},
    },
    store::Change,
};

const PASS: &str = "x-farebox-pass";
const PASS_UNTIL: &str = "x-farebox-pass-until";

fn no_pass() -> FlowError {
    FlowError::rejected("no_pass", "this signer holds no pass here, or it has ended; pay for one")
}

impl Flow {
    /// Serves a request from its signer's pass. If they have none, it marks `new` as buying one.
    pub(super) async fn serve_by_pass(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
        new: &mut Verified,
    ) -> Result<Option<Outcome>, FlowError> {
        let mut last_turn = None;
        if let Some(last) = self.store.last_pass(&new.claim.signer, &new.claim.listing).await? {
            if last.id == new.claim.id {
                return Err(FlowError::Raced);
            }
            let last = self.resolve(self.await_lease(last).await?).await?;
            last_turn = last.pass.and_then(|pass| pass.turn);
            match (self.status(&last), self.good_until_ms(&last)) {
                (_, Some(ends_ms)) => {
                    return self.admit(request, &new.claim, &last, ends_ms).await.map(Some);
                }
                (ClaimStatus::InFlight, _) => return Err(FlowError::in_flight().naming(last.id)),
                (ClaimStatus::Unsent, _) => drop(self.advance(last, Event::Abandon).await?),
                _ => {}
            }
        }
        if new.only_identifies {
            return Err(no_pass());
        }
        let turn = Some(last_turn.map_or(0, |turn| turn + 1));
        Arc::make_mut(&mut new.claim.frozen).pass =
            quote.access_ms.map(|life_ms| Pass { life_ms, turn });
        Ok(None)
    }

    /// When the pass that a claim bought ends. None unless it is good now.
    fn good_until_ms(&self, bought: &Claim) -> Option<i64> {
        let Progress { payment, refunded, .. } = bought.progress;
        let is_paid_for = payment == PaymentState::Cleared && refunded == Usd::ZERO;
        bought.pass_ends_ms().filter(|&ends_ms| is_paid_for && self.now().wall_ms < ends_ms)
    }

    async fn admit(
        &self,
        request: &PaymentRequest,
        new: &Claim,
        bought: &Claim,
        ends_ms: i64,
    ) -> Result<Outcome, FlowError> {
        let now = self.now();
        let frozen = Frozen {
            covered_by: Some(bought.id),
            payer: bought.payer.clone(),
            pass: Some(Pass { life_ms: ends_ms - now.wall_ms, turn: None }),
            created_ms: now.wall_ms,
            evidence: None,
            upto: None,
            ..Frozen::clone(new)
        };
        let spent = Claim { frozen: frozen.into(), progress: Progress::covered(now) };
        self.write(Change { insert: Some(spent.clone()), ..Change::default() }).await?;
        Ok(self.grant(request, &spent))
    }

    /// A settled claim for a pass, once that is recorded. If no request is waiting for it, as after
    /// a doubt, the one that it was signed for may still come.
    pub(super) fn with_pass_recorded(&self, claim: &Claim, settled: Progress) -> Progress {
        let (now, is_unserved) = (self.now(), settled.delivery == DeliveryState::Waiting);
        let recorded = settled.after(Event::Record { key: claim.idempotency_key }, now);
        let Some(closed) = recorded.and_then(|it| it.after(Event::Close, now)) else {
            return settled;
        };
        let expect = Event::Expect { target: claim.fingerprint, get_target: None };
        closed.after(expect, now).filter(|_| is_unserved).unwrap_or(closed)
    }

    /// Serves a known credential again if this is the request that it expects, such as the target
    /// of a redirect.
    pub(super) async fn resume_pass(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: &Claim,
    ) -> Result<Option<Outcome>, FlowError> {
        if claim.pass.is_none() {
            return Ok(None);
        }
        let is_own = claim.progress.served.target.is_some_and(|it| payment.is_for(it));
        if !(is_own || payment.follows(claim)) {
            return self.reload_under_pass(request, payment, claim).await;
        }
        self.good_until_ms(&self.paying_claim(claim.clone()).await?).ok_or_else(no_pass)?;
        Ok(Some(self.grant(request, &self.advance(claim.clone(), Event::Arrive).await?)))
    }

    /// A browser gets its pass with a good answer. Until then it has only its payment to show, whose
    /// idempotency key proves that it is the buyer.
    async fn reload_under_pass(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: &Claim,
    ) -> Result<Option<Outcome>, FlowError> {
        let is_reload = self.ways.dialects.of(&request.carrier).habits().is_ambient
            && claim.idempotency_key.is_some()
            && payment.is_for(claim.fingerprint);
        if !is_reload || self.good_until_ms(&self.paying_claim(claim.clone()).await?).is_none() {
            return Ok(None);
        }
        let mut unpaid = claim.clone();
        unpaid.progress.captured = None;
        Ok(Some(self.grant(request, &unpaid)))
    }

    /// Of a report, only a redirect matters: clients follow one with the same credential.
    pub(super) async fn report_on_pass(
        &self,
        claim: Claim,
        report: &CompleteRequest,
    ) -> Result<Claim, FlowError> {
        let redirect = report.redirect.as_ref().filter(|_| report.renew);
        let event = redirect.and_then(|it| targets(&claim, it));
        let event = event.map(|(target, get_target)| Event::Expect { target, get_target });
        match event.filter(|event| claim.progress.after(event.clone(), self.now()).is_some()) {
            Some(event) => self.advance(claim, event).await,
            None => Ok(claim),
        }
    }

    /// The receipt for a request that a pass serves. No lease of the store's stands behind it.
    pub(super) fn under_pass(&self, claim: &Claim, ends_ms: i64, mut receipt: Receipt) -> Receipt {
        let bought = claim.covered_by.unwrap_or(claim.id).to_string();
        receipt
            .headers
            .extend([Header::new(PASS, bought), Header::new(PASS_UNTIL, rfc3339(ends_ms))]);
        Receipt {
            amount_micros: claim.progress.captured.unwrap_or_default().micros(),
            lease_ms: self.context.config.x402.lease_ms.0,
            keep_answer: false,
            collect: false,
            ..receipt
        }
    }
}
