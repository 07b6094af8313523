//! The right to serve a payment once, and the duty to say how that went.

use std::{panic::AssertUnwindSafe, time::Duration};

use axum::http::StatusCode;
use farebox_plane::{
    Unavailable,
    rail::{Answer, Caller, CompleteRequest, Receipt, SettleRequest, Stage},
};
use farebox_wire::Usd;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Admission, Settle};
use crate::{ApiError, outbound};

/// A report that the rail missed is sent again this often, for a day.
const RETRY_EVERY: Duration = Duration::from_millis(500);
const MAX_RETRIES: u32 = 2 * 24 * 60 * 60;

/// The payment behind a request. Handlers read it with `Extension<Paid>`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Paid {
    pub settlement_id: String,
    /// The org that paid.
    pub payer: Option<String>,
    /// The address that signed.
    pub from: String,
    pub amount: Usd,
}

/// One attempt to deliver. If it is dropped it lapses, and the payment can be redeemed.
pub struct Lease {
    settle: Settle,
    /// The call that took the lease, while its money is still to be collected.
    call: Option<Box<(Caller, SettleRequest)>>,
    receipt: Receipt,
    /// After this, another request may be serving the same payment.
    ends: Instant,
}

impl Lease {
    pub(super) fn new(
        settle: &Settle,
        receipt: Receipt,
        asked: Instant,
        call: Option<Box<(Caller, SettleRequest)>>,
    ) -> Self {
        // A tenth is left for the report to travel in.
        let ends = asked + Duration::from_millis(receipt.lease_ms) * 9 / 10;
        Self { settle: settle.clone(), call: call.filter(|_| receipt.collect), receipt, ends }
    }

    pub(super) fn ends(&self) -> Instant {
        self.ends
    }

    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    pub fn paid(&self) -> Paid {
        Paid {
            settlement_id: self.receipt.settlement_id.clone(),
            payer: self.receipt.payer.clone(),
            from: self.receipt.from.clone(),
            amount: Usd::from_micros(self.receipt.amount_micros),
        }
    }

    /// Runs the handler, and stops it before the lease can lapse. A panic is an error.
    pub async fn run<T>(&self, handler: impl Future<Output = T>) -> Result<T, ApiError> {
        let in_time = || Instant::now() < self.ends;
        if !in_time() {
            return Err(outbound::timed_out());
        }
        let limit = self.ends.min(Instant::now() + Duration::from_millis(self.receipt.timeout_ms));
        match timeout_at(limit, AssertUnwindSafe(handler).catch_unwind()).await {
            // A process that was frozen finds its handler finished before it looks at the clock.
            Ok(Ok(output)) if in_time() => Ok(output),
            Ok(Err(_)) => Err(ApiError::new(
                StatusCode::BAD_GATEWAY,
                "upstream_failed",
                "the handler panicked",
            )),
            _ => Err(outbound::timed_out()),
        }
    }

    /// Takes the money, if the listing serves first. Unless this gives [`Admission::Paid`], the
    /// handler's answer must be withheld.
    pub async fn collect(mut self) -> Result<Admission, Unavailable> {
        let Some(call) = self.call.take() else { return Ok(Admission::Paid(self)) };
        let (caller, request) = *call;
        Box::pin(self.settle.ask(caller, SettleRequest { stage: Stage::Collect.into(), ..request }))
            .await
    }

    /// Reports that the buyer was served. It may be repeated, to add the `answer` to keep.
    pub async fn delivered(&self, answer: Option<Answer>) {
        self.report(true, answer).await;
    }

    /// Reports that the buyer was not served.
    pub async fn failed(self) {
        self.report(false, None).await;
    }

    async fn report(&self, delivered: bool, answer: Option<Answer>) {
        let (settlement_id, attempt) = (self.receipt.settlement_id.clone(), self.receipt.attempt);
        let report = CompleteRequest {
            settlement_id,
            attempt,
            delivered,
            answer,
            recorded: delivered && self.receipt.record.is_some(),
            unheard: None,
        };
        let Err(outage) = self.settle.rail.complete(report.clone()).await else { return };
        tracing::warn!(
            settlement = report.settlement_id,
            cause = outage.cause,
            "a delivery report must wait"
        );
        let rail = self.settle.rail.clone();
        self.settle.tasks.spawn(async move {
            for _ in 0..MAX_RETRIES {
                sleep(RETRY_EVERY).await;
                if rail.complete(report.clone()).await.is_ok() {
                    return;
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_receipt_that_arrives_after_its_lease_runs_no_handler() {
        let settle = Settle::new(std::sync::Arc::new(farebox_plane::Absent), "");
        let receipt = Receipt { timeout_ms: 60_000, lease_ms: 1_000, ..Receipt::default() };
        let lease = Lease::new(&settle, receipt, Instant::now() - Duration::from_secs(1), None);
        let mut ran = false;
        assert!(lease.run(async { ran = true }).await.is_err() && !ran);
    }
}
