//! Finishes what no request is working on: at start-up, and then periodically.

use std::sync::Arc;

use farebox_plane::Unavailable;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{Flow, measure::OpenClaims};
use crate::{
    backend::pace::Inquirer,
    claim::{
        Claim,
        error::FlowError,
        state::{ClaimStatus, DeliveryState, Event, PaymentState},
    },
};

/// How many claims are worked on together, so that their writes share commits.
const BATCH: u32 = 128;
/// How far ahead of its due time a deadline may be before it counts as a wrong clock's.
const CLOCK_SLACK_MS: i64 = 30_000;

impl Flow {
    /// Runs before the first request. It ends the leases of holders that died with the last run, and
    /// renews those of holders that may still be waiting to report. Another replica's are left alone.
    pub async fn take_over(&self) -> Result<(), Unavailable> {
        self.for_each_open(async |claim: Claim| {
            let progress = &claim.progress;
            let elsewhere = match progress.holder.as_str() {
                "" => self.context.has_replicas() && progress.payment == PaymentState::Dispatched,
                run => !self.context.succeeds(run),
            };
            let is_leased = progress.delivery == DeliveryState::Leased;
            if is_leased && elsewhere {
                return Ok(());
            }
            let survives = (progress.payment == PaymentState::Settled || progress.on_credit)
                && (progress.holder.is_empty() || progress.holder == self.context.host_run);
            // The last run's steady clock kept any error that the wall clock had at its start.
            let since_ms = progress.settled_ms.unwrap_or(claim.created_ms);
            let claim = self.retime(claim, since_ms).await?;
            if is_leased {
                let claim =
                    self.advance(claim, if survives { Event::Renew } else { Event::Lapse }).await?;
                // Nobody is left to state its charge, so its maximum need not stay set aside.
                if !survives && claim.awaits_charge() {
                    self.advance(claim, Event::Abandon).await?;
                }
            }
            Ok(())
        })
        .await
    }

    /// Corrects the deadlines of a claim whose refund window began by `since_ms`, if a clock that was
    /// fast has set them.
    async fn retime(&self, claim: Claim, since_ms: i64) -> Result<Claim, FlowError> {
        let now = self.now();
        let refund_at_ms = since_ms.min(now.steady_ms) + now.timers.refund_window_ms.0 as i64;
        if claim.progress.refund_at_ms <= refund_at_ms + CLOCK_SLACK_MS {
            return Ok(claim);
        }
        tracing::info!(settlement = %claim.id, "corrected deadlines that were too far ahead");
        self.advance(claim, Event::Retime { refund_at_ms }).await
    }

    pub async fn reconcile_until_stopped(self: Arc<Self>) {
        let (stopping, interval) =
            (&self.context.stopping, self.context.config.x402.reconcile_interval_ms);
        loop {
            if let Err(outage) = self.reconcile().await {
                tracing::warn!(
                    app = outage.app,
                    cause = outage.cause,
                    "reconcile left work for its next pass"
                );
            }
            if stopping.run_until_cancelled(tokio::time::sleep(interval.duration())).await.is_none()
            {
                return;
            }
        }
    }

    async fn reconcile(&self) -> Result<(), Unavailable> {
        while self.store.forget_answers(self.now().wall_ms, BATCH).await? == BATCH as usize {}
        let counted = self.count_kept_answers().await;
        self.pace.forget_turns();
        let counts = Mutex::new(OpenClaims::default());
        let visit = |claim| {
            counts.lock().count(&claim, self.now().wall_ms);
            self.reconcile_one(claim)
        };
        let result = self.for_each_open(visit).await;
        counts.lock().publish(self.now().wall_ms);
        let tidied = self.ways.backends.iter().map(|backend| backend.tidy(&self.pace));
        let tidied: Result<(), _> = join_all(tidied).await.into_iter().collect();
        tidied.and(self.finish_refunds().await).and(result).and(Ok(counted?))
    }

    async fn reconcile_one(&self, claim: Claim) -> Result<(), FlowError> {
        let now_ms = self.now().steady_ms;
        // Replicas follow their database's clock, so theirs can be set back while they run.
        let lease_left_ms = claim.progress.lease_until_ms - now_ms;
        let is_held = (1..=self.now().timers.refund_window_ms.0 as i64).contains(&lease_left_ms);
        let claim = if is_held { claim } else { self.retime(claim, now_ms).await? };
        let (before, version) = (claim.progress.payment, claim.progress.version);
        let overdue = now_ms >= claim.progress.refund_at_ms;
        let claim = match claim.progress.status(now_ms) {
            // The operator's queue leaves out what is leased.
            ClaimStatus::InDoubt if claim.progress.delivery == DeliveryState::Leased => {
                let lapsed = self.advance(claim, Event::Lapse).await?;
                self.resolve_doubt(lapsed, Inquirer::Reconcile).await?
            }
            ClaimStatus::InDoubt => self.resolve_doubt(claim, Inquirer::Reconcile).await?,
            _ if claim.progress.is_due_to_lapse(now_ms) => {
                self.advance(claim, Event::Lapse).await?
            }
            _ if claim.progress.awaits_report_ms(now_ms).is_some() => return Ok(()),
            ClaimStatus::Unsent if overdue => self.advance(claim, Event::Abandon).await?,
            // The metering app finishes a bill's record.
            ClaimStatus::Redeemable | ClaimStatus::Exhausted if claim.bill.is_some() => {
                return Ok(());
            }
            ClaimStatus::Redeemable if overdue => self.give_up(claim).await?,
            ClaimStatus::Exhausted => self.give_up(claim).await?,
            ClaimStatus::Redirected if now_ms >= claim.progress.lease_until_ms => {
                self.advance(claim, Event::Conclude).await?
            }
            ClaimStatus::Delivered => self.collect_debt(claim).await?,
            ClaimStatus::Voiding
                if self.take_turn(&claim.network, claim.id, Inquirer::Reconcile).await =>
            {
                self.close(claim).await?
            }
            _ => return Ok(()),
        };
        if claim.progress.version == version {
            return Ok(());
        }
        let (payment, delivery) =
            (claim.progress.payment.as_str(), claim.progress.delivery.as_str());
        tracing::info!(settlement = %claim.id, was = before.as_str(), payment, delivery, "reconciled");
        Ok(())
    }

    /// Visits every open claim, even if some fail, and returns the last outage.
    pub async fn for_each_open<F: Future<Output = Result<(), FlowError>>>(
        &self,
        visit: impl Fn(Claim) -> F,
    ) -> Result<(), Unavailable> {
        let (mut after, mut result) = (None, Ok(()));
        while !self.context.stopping.is_cancelled() {
            let batch = self.store.open(after, BATCH).await?;
            after = batch.get(BATCH as usize - 1).cloned();
            for visited in join_all(batch.into_iter().map(&visit)).await {
                if let Err(FlowError::Down(outage)) = visited {
                    result = Err(outage);
                }
            }
            if after.is_none() {
                break;
            }
        }
        result
    }
}
