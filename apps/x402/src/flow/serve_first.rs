//! Listings that serve first: verify, serve, settle. What is served before it is paid is capped.

use std::time::Duration;

use farebox_kit::clock::DAY_MS;
use farebox_plane::rail::Outcome;
use farebox_wire::Usd;

use super::{Flow, money::may_serve};
use crate::{
    backend::{MoneyOutcome, pace::Inquirer},
    claim::{
        Claim,
        error::FlowError,
        request::PaymentRequest,
        state::{ClaimStatus, Event, PaymentState},
    },
    store::Change,
};

/// How long a debt that could not be collected still counts against the caps.
const BAD_DEBT_MS: i64 = DAY_MS;

fn too_much() -> FlowError {
    let message = "too much has been served and not yet collected; nothing was charged";
    FlowError::refused(503, "too_much_unpaid", message).retry_after(2)
}

impl Flow {
    /// Claims a payment and leases it, with its money untouched.
    pub async fn serve_before_settling(
        &self,
        request: &PaymentRequest,
        claim: Claim,
    ) -> Result<Claim, FlowError> {
        // The store sets the money aside as it takes the claim, so nothing is at risk.
        if claim.is_reserved_while(PaymentState::Unsent) {
            return self.claim(claim, Event::ServeFirst(request.holder.clone())).await;
        }
        // A stream cannot be held back until it is paid for, as another answer above a cap is.
        if claim.upto.is_some() && claim.amount > self.max_released() {
            let message = format!(
                "a maximum on a chain may be at most {} USD here; nothing was charged",
                self.max_released()
            );
            return Err(FlowError::refused(402, "maximum_too_high", &message));
        }
        let lease = self.claim(claim.clone(), Event::ServeFirst(request.holder.clone()));
        self.within_caps(&claim, lease).await
    }

    /// Runs `lease`, which puts a claim on credit, if the caps leave room for that claim.
    pub(super) async fn within_caps(
        &self,
        claim: &Claim,
        lease: impl Future<Output = Result<Claim, FlowError>>,
    ) -> Result<Claim, FlowError> {
        let _alone = self.serving_first.lock().await;
        if !self.is_within_caps(claim).await? {
            return Err(too_much());
        }
        let claim = lease.await?;
        // Another replica may have done the same meanwhile. Of any two, the later one sees both.
        if self.context.has_replicas() && !self.is_within_caps(&claim).await? {
            let attempt = claim.progress.attempts;
            self.advance(claim, Event::Fail { attempt, voidable: false }).await?;
            return Err(too_much());
        }
        Ok(claim)
    }

    /// The most that one answer may be worth if it is sent before it is paid for.
    fn max_released(&self) -> Usd {
        let caps = &self.context.config.x402;
        caps.max_unpaid_per_payer.min(caps.max_unpaid)
    }

    async fn is_within_caps(&self, claim: &Claim) -> Result<bool, FlowError> {
        let unpaid = self.store.unpaid(&claim.signer, self.now().wall_ms - BAD_DEBT_MS).await?;
        let (caps, price) = (&self.context.config.x402, claim.amount.micros());
        let counted = if claim.progress.on_credit { price } else { 0 };
        // A price above a cap is served alone, and its answer is never released unpaid.
        let fits = |unpaid: u64, cap: u64| unpaid <= counted || unpaid - counted + price <= cap;
        Ok(fits(unpaid.payer_micros, caps.max_unpaid_per_payer.micros())
            && fits(unpaid.total_micros, caps.max_unpaid.micros()))
    }

    /// Moves the money for an answer that the caller is holding back, and says whether to send it.
    pub async fn collect(
        &self,
        request: &PaymentRequest,
        claim: Option<Claim>,
    ) -> Result<Outcome, FlowError> {
        let call = request.holder.call;
        let paying = match claim {
            Some(claim) => Some(self.paying_claim(claim).await?),
            None => None,
        };
        let held = paying.filter(|claim| {
            let progress = &claim.progress;
            progress.call == call
                && claim.listing == request.listing
                && progress.payment == PaymentState::Unsent
                && self.status(claim) == ClaimStatus::InFlight
        });
        let lapsed = || {
            FlowError::refused(
                503,
                "lease_lapsed",
                "the answer came too late to be paid for; retry",
            )
            .retry_after(1)
        };
        let held = held.ok_or_else(lapsed)?;
        let (stored, attempt) = (held.progress.version, held.progress.attempts);
        let claim = match self.charged(&held, attempt, request.charge.as_deref()) {
            Some(charged) if self.needs_no_backend(&charged) => {
                let holder = Some(request.holder.clone()).filter(|_| !request.is_abandoned());
                let settled =
                    self.settle_in_store(stored, charged, holder, Change::default()).await?;
                return Ok(self.grant(request, &may_serve(settled)?));
            }
            charged => charged.unwrap_or(held),
        };
        let claim =
            self.advance_from(stored, claim, Event::Dispatch { call }, Change::default()).await?;
        let outcome = self.ways.backend(&claim.network)?.settle(&claim, Duration::ZERO).await;
        let may_release = claim.charge() <= self.max_released() && !request.is_abandoned();
        let claim = match outcome {
            MoneyOutcome::NotSent if may_release => {
                self.advance(claim, Event::Release { sent: false, tx_hash: None }).await?
            }
            MoneyOutcome::InDoubt if may_release => {
                self.advance(claim, Event::Release { sent: true, tx_hash: None }).await?
            }
            MoneyOutcome::Pending { tx_hash } if may_release => {
                self.advance(claim, Event::Release { sent: true, tx_hash: Some(tx_hash) }).await?
            }
            outcome => self.record_for(request, claim, outcome).await?,
        };
        Ok(self.grant(request, &claim))
    }

    /// Tries again for the money of an answer that has been released.
    pub async fn collect_debt(&self, claim: Claim) -> Result<Claim, FlowError> {
        let claim = match claim.progress.payment {
            PaymentState::Unsent
                if self.take_turn(&claim.network, claim.id, Inquirer::Reconcile).await =>
            {
                let claim = self.advance(claim, Event::Dispatch { call: 0 }).await?;
                let outcome =
                    self.ways.backend(&claim.network)?.settle(&claim, Duration::ZERO).await;
                self.record(claim, outcome, None).await?
            }
            PaymentState::Dispatched => self.resolve_doubt(claim, Inquirer::Reconcile).await?,
            _ => claim,
        };
        self.close(claim).await
    }
}
