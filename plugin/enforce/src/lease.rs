//! The right to serve a payment once, and the duty to say how that went.

use std::{panic::AssertUnwindSafe, time::Duration};

use axum::http::HeaderMap;
use farebox_plane::{
    Unavailable,
    rail::{
        Answer, Caller, CompleteReply, CompleteRequest, Receipt, Redirect, SettleRequest, Stage,
    },
};
use farebox_wire::Usd;
use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    Admission, ApiError, Settle,
    charge::{self, Charge},
    error,
};

/// A report that the rail missed is sent again this often, for a day.
pub(crate) const RETRY_EVERY: Duration = Duration::from_millis(500);
const MAX_RETRIES: u32 = 2 * 24 * 60 * 60;

/// The payment behind a request. Handlers read it with `Extension<Paid>`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Paid {
    /// The id of the receipt. It is also a good key for making the handler idempotent.
    pub settlement_id: String,
    /// The org that paid.
    pub payer: Option<String>,
    /// The address that signed.
    pub from: String,
    /// What was paid or, if it [is a maximum](Self::is_maximum), the most that can be.
    pub amount: Usd,
    charge: Option<Charge>,
}

impl Paid {
    /// Whether the handler is to say what it charges, as it is on a listing whose scheme is `upto`.
    pub fn is_maximum(&self) -> bool {
        self.charge.is_some()
    }

    /// States what to take of a maximum, and does nothing to any other payment. Zero is free.
    ///
    /// The last one counts. An answer of known length is charged before it is sent. A stream is
    /// charged when it ends, so it can state its total as it goes.
    pub fn charge(&self, amount: Usd) {
        self.charge.iter().for_each(|charge| charge.state(amount.to_string(), false));
    }

    /// States the charge that an upstream's headers hold, and removes it from them.
    #[doc(hidden)]
    pub fn take_charge(&self, headers: &mut HeaderMap) {
        charge::take(headers, self.charge.as_ref());
    }
}

/// One attempt to deliver. If it is dropped it lapses, and the payment can be redeemed.
pub struct Lease {
    pub(crate) settle: Settle,
    /// The call that took the lease, while its money is still to be collected.
    call: Option<Box<(Caller, SettleRequest)>>,
    receipt: Box<Receipt>,
    /// After this, another request may be serving the same payment.
    pub(crate) ends: Instant,
    /// Set if the answer is a redirect that the payment may follow.
    pub(crate) redirect: Option<Box<Redirect>>,
    /// Set while it is for a maximum that has not been collected.
    pub(crate) charge: Option<Charge>,
}

impl Lease {
    pub(crate) fn new(
        settle: &Settle,
        receipt: Receipt,
        asked: Instant,
        call: Option<Box<(Caller, SettleRequest)>>,
    ) -> Self {
        let (ends, call) = (ends(asked, receipt.lease_ms), call.filter(|_| receipt.collect));
        let within =
            Some(Duration::from_millis(receipt.charge_within_ms)).filter(|it| !it.is_zero());
        let charge = within.map(|within| Charge::new(asked + within));
        Self { settle: settle.clone(), call, receipt: receipt.into(), ends, redirect: None, charge }
    }

    /// What the rail said when it granted the lease.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// What the handler may know of the payment.
    pub fn paid(&self) -> Paid {
        let Receipt { settlement_id, handler_id, .. } = self.receipt();
        Paid {
            settlement_id: handler_id.as_ref().unwrap_or(settlement_id).clone(),
            payer: self.receipt.payer.clone(),
            from: self.receipt.from.clone(),
            amount: Usd::from_micros(self.receipt.amount_micros),
            charge: self.charge.clone(),
        }
    }

    /// Runs the handler, and stops it before the lease can lapse. A panic is an error.
    pub async fn run<T>(&self, handler: impl Future<Output = T>) -> Result<T, ApiError> {
        let in_time = || Instant::now() < self.ends;
        if !in_time() {
            return Err(error::timed_out());
        }
        let limit = self.ends.min(Instant::now() + Duration::from_millis(self.receipt.timeout_ms));
        match timeout_at(limit, AssertUnwindSafe(handler).catch_unwind()).await {
            // A process that was frozen finds its handler finished before it looks at the clock.
            Ok(Ok(output)) if in_time() => Ok(output),
            Ok(Err(_)) => Err(error::panicked()),
            _ => Err(error::timed_out()),
        }
    }

    /// Takes the money, if the listing serves first. Unless this gives [`Admission::Paid`], the
    /// handler's answer must be withheld. Of a maximum it takes what [`Paid::charge`] has stated.
    pub async fn collect(mut self) -> Result<Admission, Unavailable> {
        let Some(call) = self.call.take() else { return Ok(Admission::Paid(self)) };
        let (caller, request) = *call;
        let (stage, charge) = (Stage::Collect.into(), self.stated_charge());
        Box::pin(self.settle.ask(caller, SettleRequest { stage, charge, ..request })).await
    }

    pub(crate) fn stated_charge(&self) -> Option<String> {
        self.charge.as_ref()?.stated()
    }

    /// Reports that the buyer was served. It may be repeated, to add the `answer` to keep.
    pub async fn delivered(&self, answer: Option<Answer>) {
        self.report(CompleteRequest { answer, ..self.draft(true) }).await;
    }

    /// Reports that the buyer was not served.
    pub async fn failed(self) {
        self.report(self.draft(false)).await;
    }

    /// The same, with what went wrong, for the operator's timeline. Put no secret in it.
    pub async fn failed_because(self, cause: &str) {
        self.report_failure(cause).await;
    }

    pub(crate) async fn report_failure(&self, cause: &str) -> Option<CompleteReply> {
        self.report(CompleteRequest { cause: Some(cause.to_owned()), ..self.draft(false) }).await
    }

    /// Asks for a whole lease again. The reply's `lease_ms` is 0 if none was granted.
    pub(crate) async fn renew(&mut self) -> Result<CompleteReply, Unavailable> {
        let (asked, report) = (Instant::now(), CompleteRequest { renew: true, ..self.draft(true) });
        let reply = self.settle.rail.complete(report).await?;
        self.ends = self.ends.max(ends(asked, reply.lease_ms));
        Ok(reply)
    }

    /// Tells the rail of a redirect before the buyer, who follows it at once. False means that it
    /// must not be sent: the buyer would pay for it, and again at its target.
    pub(crate) async fn announce(&mut self, redirect: Redirect) -> bool {
        let is_worth_the_price = !redirect.repeats();
        self.redirect = Some(redirect.into());
        let reply = self.renew().await.unwrap_or_default();
        self.redirect.take_if(|_| reply.lease_ms == 0);
        reply.lease_ms > 0 || reply.leads_away || is_worth_the_price
    }

    /// Whether the payment goes on to a redirect's target, which may yet fail.
    pub(crate) fn is_redirected(&self) -> bool {
        self.redirect.is_some()
    }

    fn draft(&self, delivered: bool) -> CompleteRequest {
        CompleteRequest {
            settlement_id: self.receipt.settlement_id.clone(),
            attempt: self.receipt.attempt,
            delivered,
            recorded: delivered && self.receipt.record.is_some(),
            redirect: self.redirect.as_deref().cloned(),
            charge: self.stated_charge(),
            ..CompleteRequest::default()
        }
    }

    /// None if the rail has yet to hear it.
    async fn report(&self, report: CompleteRequest) -> Option<CompleteReply> {
        let outage = match self.settle.rail.complete(report.clone()).await {
            Ok(reply) => return Some(reply),
            Err(outage) => outage,
        };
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
        None
    }
}

/// A tenth of a lease is left for the report to travel in.
fn ends(asked: Instant, lease_ms: u64) -> Instant {
    asked + Duration::from_millis(lease_ms) * 9 / 10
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
