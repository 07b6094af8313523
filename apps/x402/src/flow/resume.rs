//! A credential that the rail has met before.

use std::time::Duration;

use farebox_plane::{
    Unavailable,
    rail::{Free, Outcome, Replay},
};
use farebox_wire::{SettlementId, Usd, x402::Reason};

use super::Flow;
use crate::{
    backend::pace::Inquirer,
    claim::{
        Claim,
        error::FlowError,
        receipt::ReceiptView,
        request::{PaymentRequest, PresentedPayment},
        state::{ClaimStatus, Event},
    },
    store::Change,
};

/// A delivery is recorded just after it is sent, so a duplicate waits this long in all for a lease
/// to end before it is told "in flight".
const PAUSES_MS: [u64; 5] = [2, 8, 20, 60, 160];

impl Flow {
    /// Answers a credential that has a claim, without a look at its price or expiry.
    pub async fn resume(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: Claim,
    ) -> Result<Outcome, FlowError> {
        if claim.credential != payment.identity()?.digest {
            return Err(FlowError::invalid(
                Reason::InvalidTransactionState,
                "this nonce was used by another payment",
            ));
        }
        let same_key = claim.idempotency_key == payment.idempotency_key;
        let keyed = same_key && claim.idempotency_key.is_some();
        // A broadcast credential is public, so it alone is not enough.
        let same_buyer = claim.api_key_id.as_deref() == request.api_key_id()
            && (same_key || claim.idempotency_key.is_none());

        if same_buyer && let Some(outcome) = self.resume_pass(request, payment, &claim).await? {
            return Ok(outcome);
        }
        let (shown, is_own_request) = (claim.id, payment.is_for(claim.fingerprint));
        let paying = self.paying_claim(claim).await?;
        if same_buyer && paying.pass.is_none() && payment.follows(&paying) {
            return self.follow_with_same_payment(request, payment, paying).await;
        }
        let paying = self.resolve(self.await_lease(paying).await?).await?;
        // A doubt about a pass may have ended just now.
        if same_buyer
            && paying.id == shown
            && let Some(outcome) = self.resume_pass(request, payment, &paying).await?
        {
            return Ok(outcome);
        }
        let served = paying.progress.served;
        let same_request = is_own_request
            || served.hops > 0 && served.request.is_some_and(|last| payment.is_for(last));
        match self.status(&paying) {
            ClaimStatus::Void => Err(match &paying.progress.reason {
                Some(reason) => FlowError::declined(&paying, reason),
                None => FlowError::invalid(
                    Reason::InvalidTransactionState,
                    "this payment is void and cost nothing; sign a new one",
                ),
            }),
            _ if keyed && !same_request => Err(FlowError::key_reused()),
            _ if !(same_request && same_buyer) => Err(FlowError::spent(paying.id)),
            ClaimStatus::InFlight => Err(FlowError::in_flight().naming(paying.id)),
            // Its charge is not known before it is served, so it cannot be settled first.
            ClaimStatus::Unsent if paying.upto.is_some() => {
                self.advance(paying, Event::Abandon).await.and(Err(FlowError::Raced))
            }
            ClaimStatus::Unsent => {
                let claim =
                    self.advance(paying, Event::Dispatch { call: request.holder.call }).await?;
                let claim = self.move_money(request, claim).await?;
                Ok(self.grant(request, &claim))
            }
            ClaimStatus::Redeemable => {
                self.redeem(request, payment, paying, shown, Change::default()).await
            }
            ClaimStatus::Delivered | ClaimStatus::Redirected
                if keyed && paying.progress.served_key == request.holder.key =>
            {
                self.replay(request, paying).await
            }
            ClaimStatus::Delivered | ClaimStatus::Redirected => Err(FlowError::spent(paying.id)),
            ClaimStatus::Owed => Err(FlowError::refused(
                402,
                "payment_owed",
                "this payment was never served, and is owed",
            )
            .naming(paying.id)),
            ClaimStatus::InDoubt
            | ClaimStatus::Exhausted
            | ClaimStatus::Voiding
            | ClaimStatus::Covered => Err(FlowError::Raced),
        }
    }

    /// Serves a request from an unserved claim. `shown` is the payment that came with it.
    pub async fn redeem(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: Claim,
        shown: SettlementId,
        also: Change,
    ) -> Result<Outcome, FlowError> {
        let served = claim.progress.served;
        // A handler may keep its answers by id, so another request comes with another id.
        let (other, handler_id) = match served.request {
            _ if payment.is_for(claim.fingerprint) => {
                (served.request.map(|_| claim.fingerprint), None)
            }
            Some(last) if payment.is_for(last) => (Some(last), served.handler_id),
            _ => (Some(payment.fingerprint), Some(shown)),
        };
        let event = Event::Redeem { holder: request.holder.clone(), request: other, handler_id };
        let also = Change { forget: other.map(|_| claim.id), ..also };
        Ok(self.grant(request, &self.advance_with(claim, event, also).await?))
    }

    /// A stock client sends its payment again when it follows a redirect.
    async fn follow_with_same_payment(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: Claim,
    ) -> Result<Outcome, FlowError> {
        let price = self.quote(request).await?.map(|quote| quote.amount);
        if let Some(price) = price.filter(|price| *price <= claim.charge()) {
            return self.follow(request, payment, claim, price, Change::default()).await;
        }
        let claim = self.advance(claim, Event::Conclude).await?;
        let message =
            "this payment bought a redirect to something dearer; ask again without it for terms";
        match price {
            None => Ok(Outcome::Free(Free {})),
            Some(_) => {
                Err(FlowError::spent(claim.id).amend(|spent| spent.message = message.into()))
            }
        }
    }

    /// Serves the target of a claim's redirect, which costs `price`.
    pub async fn follow(
        &self,
        request: &PaymentRequest,
        payment: &PresentedPayment,
        claim: Claim,
        price: Usd,
        also: Change,
    ) -> Result<Outcome, FlowError> {
        let (holder, is_cheaper) = (request.holder.clone(), price < claim.charge());
        let event = Event::Follow { holder, request: payment.as_target, is_cheaper };
        let also = Change { forget: Some(claim.id), ..also };
        let lease = Box::pin(self.advance_with(claim.clone(), event, also));
        // A maximum that a redirect has carried is at risk again while its target is served.
        let leased = match claim.awaits_charge() && !claim.is_on_ledger() {
            true => self.within_caps(&claim, lease).await?,
            false => lease.await?,
        };
        Ok(self.grant(request, &leased))
    }

    /// The claim that holds the money: `claim` itself, or the one that covers it.
    pub async fn paying_claim(&self, claim: Claim) -> Result<Claim, FlowError> {
        match claim.covered_by {
            Some(id) => self.reload(id).await,
            None => Ok(claim),
        }
    }

    async fn reload(&self, id: SettlementId) -> Result<Claim, FlowError> {
        Ok(self
            .store
            .get(id)
            .await?
            .ok_or_else(|| Unavailable::new("x402", format!("{id} is missing")))?)
    }

    pub async fn await_lease(&self, mut claim: Claim) -> Result<Claim, FlowError> {
        for pause_ms in PAUSES_MS {
            if self.status(&claim) != ClaimStatus::InFlight {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            claim = self.reload(claim.id).await?;
        }
        Ok(claim)
    }

    /// Finishes what a claim is waiting on, so that the buyer need not wait for reconcile.
    pub async fn resolve(&self, claim: Claim) -> Result<Claim, FlowError> {
        let claim = self.lapse_if_over(claim).await?;
        if let Some(wait_ms) = claim.progress.awaits_report_ms(self.now().steady_ms) {
            tokio::time::sleep(Duration::from_millis(wait_ms)).await;
            return Err(FlowError::Raced);
        }
        match self.status(&claim) {
            ClaimStatus::InDoubt => self.resolve_doubt(claim, Inquirer::Buyer).await,
            ClaimStatus::Exhausted if claim.bill.is_some() => Err(FlowError::bill_paid(claim.id)),
            ClaimStatus::Exhausted => self.give_up(claim).await,
            ClaimStatus::Voiding => self.close(claim).await,
            _ => Ok(claim),
        }
    }

    /// Marks a claim whose lease has run out. That write shows that the store would take the
    /// lease's report too, so the wait for a late one starts from it.
    async fn lapse_if_over(&self, claim: Claim) -> Result<Claim, FlowError> {
        match claim.progress.is_due_to_lapse(self.now().steady_ms) {
            true => self.advance(claim, Event::Lapse).await,
            false => Ok(claim),
        }
    }

    pub async fn replay(
        &self,
        request: &PaymentRequest,
        claim: Claim,
    ) -> Result<Outcome, FlowError> {
        let (payment_response, headers) = self.ways.dialects.receipt(request, &claim);
        Ok(Outcome::Replay(Replay {
            settlement_id: claim.id.to_string(),
            payment_response,
            headers,
            answer: self.store.answer(claim.id, self.now().wall_ms).await?,
            receipt: serde_json::to_string(&ReceiptView::from(claim)).unwrap_or_default(),
        }))
    }
}
