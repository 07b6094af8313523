//! What keeps a flood of payments, good or bad, from slowing everyone down. Both limits act before
//! any claim.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use farebox_kit::{OVERLOADED, config::RailConfig};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::stop::Stop;

/// How many payments are worked on at once, on the ledger and again on chains, which are slow.
const MAX_IN_FLIGHT: usize = 1024;
/// A client may send this long a run of bad payments at once.
const BURST_MS: i64 = 5_000;
/// Clients share these by a keyed hash, so memory is fixed.
const SLOTS: usize = 16_384;

pub struct Limits {
    ledger: Arc<Semaphore>,
    chains: Arc<Semaphore>,
    /// When each client's bad payments will have been forgotten.
    clear_at_ms: Box<[AtomicI64]>,
    cost_ms: i64,
    hasher: RandomState,
}

impl Limits {
    pub fn new(config: &RailConfig) -> Self {
        let [ledger, chains] = [MAX_IN_FLIGHT; 2].map(|places| Arc::new(Semaphore::new(places)));
        Self {
            ledger,
            chains,
            clear_at_ms: (0..SLOTS).map(|_| AtomicI64::new(0)).collect(),
            cost_ms: 1000 / i64::from(config.bad_payments_per_second.get()),
            hasher: RandomState::new(),
        }
    }

    /// A place for a payment that has not been read yet.
    pub fn admit(&self, client: &str, now_ms: i64) -> Result<OwnedSemaphorePermit, Stop> {
        // Until then its payments are still checked, so that a good one passes soon after a flood.
        if !client.is_empty() && self.slot(client).load(Ordering::Relaxed) - now_ms > 2 * BURST_MS {
            return Err(too_many());
        }
        take(&self.ledger)
    }

    /// The place to swap it for, if it turns out to be for a chain.
    pub fn admit_to_chain(&self) -> Result<OwnedSemaphorePermit, Stop> {
        take(&self.chains)
    }

    /// Counts a bad payment, and refuses a client who has sent too many.
    pub fn count_bad(&self, client: &str, now_ms: i64) -> Result<(), Stop> {
        if client.is_empty() {
            return Ok(());
        }
        let slot = self.slot(client);
        slot.fetch_max(now_ms, Ordering::Relaxed);
        if slot.fetch_add(self.cost_ms, Ordering::Relaxed) - now_ms >= BURST_MS {
            Err(too_many())
        } else {
            Ok(())
        }
    }

    fn slot(&self, client: &str) -> &AtomicI64 {
        &self.clear_at_ms[self.hasher.hash_one(client) as usize % SLOTS]
    }
}

fn take(places: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit, Stop> {
    let busy = |_| {
        Stop::refused(503, OVERLOADED, "too many payments at once; nothing was charged")
            .retry_after(1)
    };
    places.clone().try_acquire_owned().map_err(busy)
}

fn too_many() -> Stop {
    Stop::refused(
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
        let limits = Limits::new(&RailConfig::default());
        assert_eq!((0..1001).filter(|_| limits.count_bad("a", 1).is_ok()).count(), 500);
        assert!(limits.admit("a", 1).is_err() && limits.admit("a", 20).is_ok());
        assert!(limits.count_bad("a", 5_020).is_ok());
    }

    #[test]
    fn slow_chains_leave_the_ledger_its_places() {
        let limits = Limits::new(&RailConfig::default());
        let held: Vec<_> = std::iter::from_fn(|| limits.admit_to_chain().ok()).collect();
        assert!(held.len() == MAX_IN_FLIGHT && limits.admit("", 0).is_ok());
    }
}
