//! The other order: verify, serve, settle. What is served ahead of its money is capped.

use std::time::Duration;

use farebox_plane::rail::Outcome;

use crate::{
    ask::Ask,
    backend::Movement,
    claim::Claim,
    flow::Flow,
    pace::Asker,
    state::{Event, Payment, Standing},
    stop::Stop,
};

/// How long a debt that could not be collected still counts against the caps.
const BAD_DEBT_MS: i64 = 24 * 60 * 60 * 1000;

impl Flow {
    /// Claims a payment and leases it, with its money untouched.
    pub async fn lend(&self, ask: &Ask, claim: Claim) -> Result<Claim, Stop> {
        let _alone = self.lending.lock().await;
        let too_much = || {
            let message = "too much has been served and not yet collected; nothing was charged";
            Stop::refused(503, "too_much_unpaid", message).retry_after(2)
        };
        if !self.is_within_caps(&claim).await? {
            return Err(too_much());
        }
        let claim = self.claim(claim, Event::Lend(ask.server.clone())).await?;
        // Another replica may have lent meanwhile. Of any two, the later one sees both.
        if self.context.database.is_some() && !self.is_within_caps(&claim).await? {
            self.advance(claim, Event::Fail { attempt: 1, voidable: false }).await?;
            return Err(too_much());
        }
        Ok(claim)
    }

    async fn is_within_caps(&self, claim: &Claim) -> Result<bool, Stop> {
        let unpaid = self.store.unpaid(&claim.signer, self.now().wall_ms - BAD_DEBT_MS).await?;
        let (caps, price) = (&self.context.config.x402, claim.amount.micros());
        let counted = if claim.progress.on_credit { price } else { 0 };
        // A price above a cap is served alone, and its answer is never released unpaid.
        let fits = |unpaid: u64, cap: u64| unpaid <= counted || unpaid - counted + price <= cap;
        Ok(fits(unpaid.payer_micros, caps.max_unpaid_per_payer.micros())
            && fits(unpaid.total_micros, caps.max_unpaid.micros()))
    }

    /// Moves the money for an answer that the caller is holding back, and says whether to send it.
    pub async fn collect(&self, ask: &Ask, claim: Option<Claim>) -> Result<Outcome, Stop> {
        let call = ask.server.call;
        let held = claim.filter(|claim| {
            let progress = &claim.progress;
            progress.call == call
                && progress.payment == Payment::Unsent
                && self.standing(claim) == Standing::InFlight
        });
        let lapsed = || {
            Stop::refused(503, "lease_lapsed", "the answer came too late to be paid for; retry")
                .retry_after(1)
        };
        let claim = self.advance(held.ok_or_else(lapsed)?, Event::Dispatch { call }).await?;
        let movement = self.backend(&claim.network)?.settle(&claim, Duration::ZERO).await;
        let caps = &self.context.config.x402;
        let may_release =
            claim.amount <= caps.max_unpaid_per_payer.min(caps.max_unpaid) && !ask.is_abandoned();
        let claim = match movement {
            Movement::NotSent if may_release => {
                self.advance(claim, Event::Release { sent: false, tx_hash: None }).await?
            }
            Movement::InDoubt if may_release => {
                self.advance(claim, Event::Release { sent: true, tx_hash: None }).await?
            }
            Movement::Pending { tx_hash } if may_release => {
                self.advance(claim, Event::Release { sent: true, tx_hash: Some(tx_hash) }).await?
            }
            movement => self.record_for(ask, claim, movement).await?,
        };
        Ok(self.grant(ask, claim).await)
    }

    /// Tries again for the money of an answer that has been released.
    pub async fn collect_debt(&self, claim: Claim) -> Result<Claim, Stop> {
        let claim = match claim.progress.payment {
            Payment::Unsent if self.take_turn(&claim.network, claim.id, Asker::Reconcile).await => {
                let claim = self.advance(claim, Event::Dispatch { call: 0 }).await?;
                let movement = self.backend(&claim.network)?.settle(&claim, Duration::ZERO).await;
                self.record(claim, movement, None).await?
            }
            Payment::Dispatched => self.resolve_doubt(claim, Asker::Reconcile).await?,
            _ => claim,
        };
        self.close(claim).await
    }
}
