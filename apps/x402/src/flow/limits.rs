//! What keeps a flood of payments, good or bad, from slowing everyone down. The limits act before
//! any claim.

use std::sync::Arc;

use farebox_kit::{Config, OVERLOADED, rate::RateMeter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::claim::error::FlowError;

/// How many payments are worked on at once, for local backends and again for the slow ones.
const MAX_IN_FLIGHT: usize = 1024;
/// A client may send this long a run of bad payments at once.
const BURST_MS: i64 = 5_000;

pub struct Limits {
    local: Arc<Semaphore>,
    slow: Arc<Semaphore>,
    bad: RateMeter,
    bad_cost_ms: i64,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let [local, slow] = [MAX_IN_FLIGHT; 2].map(|places| Arc::new(Semaphore::new(places)));
        let bad_cost_ms = 1000 / i64::from(config.x402.bad_payments_per_second.get());
        Self { local, slow, bad: RateMeter::default(), bad_cost_ms }
    }

    /// Refuses a client's payment unread, if it has gone on sending bad ones after being told to stop.
    /// Below that level its payments are still checked, so that a good one passes soon after a flood.
    pub fn check_client(&self, client: &str, now_ms: i64) -> Result<(), FlowError> {
        let flooding = !client.is_empty() && self.bad.add(client, 0, now_ms) > 2 * BURST_MS;
        if flooding { Err(too_many()) } else { Ok(()) }
    }

    /// A place among the payments that are being worked on.
    pub fn take_place(&self, is_slow: bool) -> Result<OwnedSemaphorePermit, FlowError> {
        let places = if is_slow { &self.slow } else { &self.local };
        places.clone().try_acquire_owned().map_err(|_| {
            FlowError::refused(503, OVERLOADED, "too many payments at once; nothing was charged")
                .retry_after(1)
        })
    }

    /// Counts a bad payment, and refuses a client who has sent too many.
    pub fn count_bad(&self, client: &str, now_ms: i64) -> Result<(), FlowError> {
        let flooding =
            !client.is_empty() && self.bad.add(client, self.bad_cost_ms, now_ms) >= BURST_MS;
        if flooding { Err(too_many()) } else { Ok(()) }
    }
}

fn too_many() -> FlowError {
    FlowError::refused(
        429,
        "too_many_bad_payments",
        "too many payments from here were refused; slow down",
    )
    .retry_after(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_payments_are_refused_and_then_unread_and_soon_forgotten() {
        let limits = Limits::new(&Config::default());
        assert_eq!((0..1001).filter(|_| limits.count_bad("a", 1).is_ok()).count(), 500);
        assert!(limits.check_client("a", 1).is_err() && limits.check_client("a", 20).is_ok());
        assert!(limits.count_bad("a", 5_020).is_ok());
    }

    #[test]
    fn slow_chains_leave_the_ledger_its_places() {
        let limits = Limits::new(&Config::default());
        let held: Vec<_> = std::iter::from_fn(|| limits.take_place(true).ok()).collect();
        assert!(held.len() == MAX_IN_FLIGHT && limits.take_place(false).is_ok());
    }
}
