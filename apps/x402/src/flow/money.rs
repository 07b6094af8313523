//! Moves a claim's money through its backend, and records what the backend says.

use std::time::Duration;

use farebox_plane::{Unavailable, trace};
use farebox_wire::Usd;

use super::Flow;
use crate::{
    backend::{MoneyOutcome, pace::Inquirer},
    claim::{
        Claim,
        error::FlowError,
        request::PaymentRequest,
        state::{DeliveryState, Event, LeaseHolder, PaymentState},
    },
};

impl Flow {
    /// Claims a verified payment, moves its money, and leases it to the caller.
    pub async fn charge(&self, request: &PaymentRequest, claim: Claim) -> Result<Claim, FlowError> {
        let (holder, dispatch) = (&request.holder, Event::Dispatch { call: request.holder.call });
        // A caller who will not report is served by the write that settles, so it must be known
        // to be waiting still, after a first write that may have queued.
        if !self.is_local(&claim) || holder.reporter.is_none() {
            return Box::pin(self.move_money(request, self.claim(claim, dispatch).await?)).await;
        }
        let dispatched = self.after(&claim, dispatch)?;
        let holder = Some(holder.clone()).filter(|_| !request.is_abandoned());
        let settle =
            Event::Settle { captured: claim.amount, tx_hash: None, response: None, holder };
        may_serve(trace::step("move money", self.claim(dispatched, settle)).await?)
    }

    /// Settles a claim whose dispatch is on record, and marks it settled and leased to the caller.
    pub async fn move_money(
        &self,
        request: &PaymentRequest,
        claim: Claim,
    ) -> Result<Claim, FlowError> {
        let spent =
            Duration::from_millis((self.now().steady_ms - request.arrived_ms).max(0) as u64);
        let outcome =
            trace::step("move money", self.ways.backend(&claim.network)?.settle(&claim, spent))
                .await;
        self.record_for(request, claim, outcome).await
    }

    /// Records an outcome, and goes on only if the caller may serve.
    pub async fn record_for(
        &self,
        request: &PaymentRequest,
        claim: Claim,
        outcome: MoneyOutcome,
    ) -> Result<Claim, FlowError> {
        // A caller who has gone serves nobody, so the payment stays redeemable.
        let holder = Some(request.holder.clone()).filter(|_| !request.is_abandoned());
        may_serve(self.record(claim, outcome, holder).await?)
    }

    /// Asks the backend what became of a claim that is in doubt, if its turn has come.
    pub async fn resolve_doubt(
        &self,
        claim: Claim,
        inquirer: Inquirer,
    ) -> Result<Claim, FlowError> {
        if !self.take_turn(&claim.network, claim.id, inquirer).await {
            return Err(FlowError::in_doubt(&claim));
        }
        let wanted =
            inquirer == Inquirer::Buyer || claim.progress.delivery == DeliveryState::Delivered;
        match self.ways.backend(&claim.network)?.inquire(&claim, wanted).await {
            MoneyOutcome::Pending { tx_hash }
                if claim.progress.tx_hash.as_ref() != Some(&tx_hash) =>
            {
                let claim = self.record(claim, MoneyOutcome::Pending { tx_hash }, None).await?;
                Err(FlowError::in_doubt(&claim))
            }
            MoneyOutcome::InDoubt | MoneyOutcome::Pending { .. } => {
                Err(FlowError::in_doubt(&claim))
            }
            known => self.record(claim, known, None).await,
        }
    }

    pub async fn record(
        &self,
        claim: Claim,
        outcome: MoneyOutcome,
        holder: Option<LeaseHolder>,
    ) -> Result<Claim, FlowError> {
        let event = event_of(&claim, outcome, holder);
        self.advance(claim, event).await
    }

    /// Closes a claim that did not close as it ended, and first has its backend give back a failed
    /// payment. The claim's state already says which, so this is safe to repeat.
    pub async fn close(&self, claim: Claim) -> Result<Claim, FlowError> {
        match (claim.progress.payment, claim.progress.delivery) {
            (PaymentState::Settled, DeliveryState::Delivered) => {}
            (PaymentState::Voiding, _) if self.needs_no_backend(&claim) => {}
            (PaymentState::Voiding, _) => self.ways.backend(&claim.network)?.void(&claim).await?,
            _ => return Ok(claim),
        }
        self.advance(claim, Event::Close).await
    }

    /// Claims whose backend has left the config end without it, unless the ledger holds their money.
    /// Those wait until it is set up again.
    pub fn can_void(&self, claim: &Claim) -> bool {
        let backend = self.ways.backend(&claim.network);
        claim.charge() == Usd::ZERO
            || backend.map_or(claim.is_on_ledger(), |backend| backend.abilities().can_void)
    }

    /// Stops waiting for a buyer to redeem: refunds the payment, or flags it as owed.
    pub async fn give_up(&self, claim: Claim) -> Result<Claim, FlowError> {
        let voidable = self.can_void(&claim);
        self.close(self.advance(claim, Event::GiveUp { voidable }).await?).await
    }
}

pub fn event_of(claim: &Claim, outcome: MoneyOutcome, holder: Option<LeaseHolder>) -> Event {
    match outcome {
        MoneyOutcome::Settled { tx_hash, response } => {
            Event::Settle { captured: claim.charge(), tx_hash, response, holder }
        }
        MoneyOutcome::Refused { reason } => Event::Refuse(reason),
        MoneyOutcome::NotSent => Event::NotSent,
        MoneyOutcome::InDoubt => Event::Doubt { tx_hash: None },
        MoneyOutcome::Pending { tx_hash } => Event::Doubt { tx_hash: Some(tx_hash) },
    }
}

/// The claim, if its money has moved and it is the caller's to serve.
pub fn may_serve(claim: Claim) -> Result<Claim, FlowError> {
    match claim.progress.payment {
        PaymentState::Settled if claim.progress.delivery != DeliveryState::Waiting => Ok(claim),
        PaymentState::Cleared => Ok(claim),
        PaymentState::Refused => {
            Err(FlowError::declined(&claim, claim.progress.reason.as_deref().unwrap_or_default()))
        }
        PaymentState::Unsent => {
            Err(Unavailable::new("facilitator", format!("{} was not reached", claim.network))
                .into())
        }
        _ => Err(FlowError::in_doubt(&claim)),
    }
}
