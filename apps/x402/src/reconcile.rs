//! Finishes what no request is working on: at start-up, and then periodically.

use std::sync::Arc;

use farebox_plane::Unavailable;
use farebox_wire::STRIPE;
use parking_lot::Mutex;

use crate::{
    claim::Claim,
    flow::Flow,
    measure::Census,
    pace::Asker,
    state::{Delivery, Event, Payment, Standing},
    stop::Stop,
};

/// How many claims are worked on together, so that their writes share commits.
const BATCH: u32 = 128;

impl Flow {
    /// Runs before the first request. A dispatch died with the last rail, and a lease with the
    /// host run that held it. Any other holder may be alive, with a report that it could not make.
    /// What another replica holds is left until its lease ends.
    pub async fn take_over(&self) -> Result<(), Unavailable> {
        self.for_each_open(async |claim: Claim| {
            let progress = &claim.progress;
            let elsewhere = match progress.holder.as_str() {
                "" => self.context.database.is_some() && progress.payment == Payment::Dispatched,
                run => !self.context.succeeds(run),
            };
            if progress.delivery != Delivery::Leased || elsewhere {
                return Ok(());
            }
            let survives = (progress.payment == Payment::Settled || progress.on_credit)
                && (progress.holder.is_empty() || progress.holder == self.context.host_run);
            self.advance(claim, if survives { Event::Renew } else { Event::Lapse }).await.map(drop)
        })
        .await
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
        self.forget_turns();
        let census = Mutex::new(Census::default());
        let visit = |claim| {
            census.lock().count(&claim, self.now().wall_ms);
            self.reconcile_one(claim)
        };
        let result = self.for_each_open(visit).await;
        census.lock().publish(self.now().wall_ms);
        self.cancel_intents().await.and(self.finish_refunds().await).and(result)
    }

    /// Frees the cards of buyers who confirmed a PaymentIntent and never came for their answer.
    /// Stripe lets an intent be captured or cancelled and never both, so a late claim is safe.
    async fn cancel_intents(&self) -> Result<(), Unavailable> {
        let Some((keys, stripe)) = self.keys.as_ref().zip(self.stripe.as_ref()) else {
            return Ok(());
        };
        for (intent, settlement) in keys.store.expired_intents(self.now().wall_ms, BATCH).await? {
            match self.store.get(settlement).await?.map(|claim| claim.progress) {
                Some(progress) if progress.settled_ms.is_some() => {}
                Some(progress) if progress.is_open() => continue,
                _ if !self.take_turn(STRIPE, settlement, Asker::Reconcile).await => continue,
                _ => stripe.cancel(&intent).await?,
            }
            keys.store.forget_intent(intent).await?;
        }
        Ok(())
    }

    async fn reconcile_one(&self, claim: Claim) -> Result<(), Stop> {
        let (before, version, now_ms) =
            (claim.progress.payment, claim.progress.version, self.now().steady_ms);
        let overdue = now_ms >= claim.progress.refund_at_ms;
        let claim = match claim.progress.standing(now_ms) {
            // The operator's queue leaves out what is leased.
            Standing::InDoubt if claim.progress.delivery == Delivery::Leased => {
                let lapsed = self.advance(claim, Event::Lapse).await?;
                self.resolve_doubt(lapsed, Asker::Reconcile).await?
            }
            Standing::InDoubt => self.resolve_doubt(claim, Asker::Reconcile).await?,
            Standing::Unsent if claim.progress.delivery == Delivery::Leased => {
                self.advance(claim, Event::Lapse).await?
            }
            Standing::Unsent if overdue => self.advance(claim, Event::Abandon).await?,
            // No refund in the same pass: after a pause of ours, the report may be about to arrive.
            Standing::Redeemable | Standing::Exhausted
                if claim.progress.delivery == Delivery::Leased =>
            {
                self.advance(claim, Event::Lapse).await?
            }
            // The metering app finishes a bill's record.
            Standing::Redeemable | Standing::Exhausted if claim.bill.is_some() => return Ok(()),
            Standing::Redeemable if overdue => self.give_up(claim).await?,
            Standing::Exhausted => self.give_up(claim).await?,
            Standing::Redirected if now_ms >= claim.progress.lease_until_ms => {
                self.close(self.advance(claim, Event::Conclude).await?).await?
            }
            Standing::Delivered => self.collect_debt(claim).await?,
            Standing::Voiding
                if self.take_turn(&claim.network, claim.id, Asker::Reconcile).await =>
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
    pub async fn for_each_open<F: Future<Output = Result<(), Stop>>>(
        &self,
        visit: impl Fn(Claim) -> F,
    ) -> Result<(), Unavailable> {
        let (mut after, mut result) = (None, Ok(()));
        while !self.context.stopping.is_cancelled() {
            let batch = self.store.open(after, BATCH).await?;
            after = batch.get(BATCH as usize - 1).cloned();
            for visited in futures_util::future::join_all(batch.into_iter().map(&visit)).await {
                if let Err(Stop::Down(outage)) = visited {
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
