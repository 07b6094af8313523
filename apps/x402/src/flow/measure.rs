//! The rail's metrics. `docs/monitoring.md` says what to make of them.

use farebox_plane::{rail::Outcome, trace};
use metrics::{counter, gauge, histogram};

use crate::claim::{
    Claim,
    state::{DeliveryState, PaymentState},
};

/// A request with a payment has been decided.
pub fn payment(backend: &'static str, outcome: &Outcome, seconds: f64) {
    let word = match outcome {
        Outcome::Receipt(receipt) => {
            trace::note("farebox.settlement", &receipt.settlement_id);
            if receipt.collect { "lent" } else { "paid" }.into()
        }
        Outcome::Free(_) => "free".into(),
        Outcome::Replay(_) => "replayed".into(),
        // A facilitator chooses the reason for a challenge, so it could make labels without end.
        Outcome::Challenge(_) => "invalid".into(),
        Outcome::Refusal(refusal) => metrics::SharedString::from(refusal.reason.clone()),
    };
    trace::note("farebox.outcome", &word);
    counter!("farebox_payments_total", "backend" => backend, "outcome" => word).increment(1);
    histogram!("farebox_payment_seconds", "backend" => backend).record(seconds);
}

pub fn delivery(delivered: bool) {
    match delivered {
        true => counter!("farebox_deliveries_total", "outcome" => "delivered").increment(1),
        false => counter!("farebox_deliveries_total", "outcome" => "failed").increment(1),
    }
}

/// What one pass of reconcile finds open.
#[derive(Default)]
pub struct OpenClaims {
    open: u32,
    doubts: u32,
    oldest_doubt_ms: i64,
}

impl OpenClaims {
    pub fn count(&mut self, claim: &Claim, wall_ms: i64) {
        self.open += 1;
        if claim.progress.payment == PaymentState::Dispatched
            && claim.progress.delivery != DeliveryState::Leased
        {
            self.doubts += 1;
            self.oldest_doubt_ms = self.oldest_doubt_ms.max(wall_ms - claim.created_ms);
        }
    }

    pub fn publish(&self, wall_ms: i64) {
        gauge!("farebox_open_claims").set(self.open);
        gauge!("farebox_doubts").set(self.doubts);
        gauge!("farebox_oldest_doubt_seconds").set(self.oldest_doubt_ms as f64 / 1e3);
        gauge!("farebox_reconciled_timestamp_seconds").set(wall_ms as f64 / 1e3);
    }
}
