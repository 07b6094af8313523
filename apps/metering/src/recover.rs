//! Ends what no request is working on: at start-up, and then periodically.

use std::sync::Arc;

use farebox_kit::db::StoreError;

use crate::{Meter, call::Usage};

/// How long past its timeout a hold or a call is left to its own request.
pub const GRACE_MS: i64 = 30_000;

impl Meter {
    /// Returns the credits of holds, and bills calls for what they had streamed, if their time has
    /// passed or their run `is_dead`.
    pub async fn end_abandoned(&self, is_dead: impl Fn(&str) -> bool) -> Result<(), StoreError> {
        let ((holds, calls), now_ms) =
            (self.store.in_flight().await?, self.context.clock.steady_ms());
        for hold in holds.into_iter().filter(|hold| hold.deadline_ms < now_ms || is_dead(&hold.run))
        {
            tracing::info!(credits = hold.credits, "returned the credits of an abandoned call");
            self.store.release(hold.clone(), hold.credits).await?;
        }
        for call in calls.into_iter().filter(|call| call.deadline_ms < now_ms || is_dead(&call.run))
        {
            tracing::info!(call = call.id, cost = %call.cost(), "ended an abandoned call");
            match call.usage {
                Usage { input_tokens: 0, output_tokens: 0, .. } => {
                    self.store.cancel(call.id).await?
                }
                _ => self.store.update(call.ended()).await?,
            }
        }
        Ok(())
    }

    pub async fn recover(self: Arc<Self>) {
        loop {
            // A rail that is off or down is reported by the requests that need it.
            if let Err(outage) = self.record_paid_bills().await {
                tracing::debug!(
                    app = outage.app,
                    cause = outage.cause,
                    "paid bills wait for the next pass"
                );
            }
            tokio::time::sleep(self.context.config.x402.reconcile_interval_ms.duration()).await;
            if let Err(error) = self.end_abandoned(|_| false).await {
                tracing::warn!(cause = error.cause, "abandoned calls wait for the next pass");
            }
        }
    }
}
