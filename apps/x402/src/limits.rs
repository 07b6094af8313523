//! What keeps a flood of payments, good or bad, from slowing everyone down. The limits act before
//! any claim.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use farebox_kit::{Config, OVERLOADED};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{ask::Ask, stop::Stop};

/// How many payments are worked on at once, on the ledger and again on chains, which are slow.
const MAX_IN_FLIGHT: usize = 1024;
/// A client may send this long a run of bad payments at once.
const BURST_MS: i64 = 5_000;
const MINUTE_MS: i64 = 60_000;
/// Clients share these by a keyed hash, so memory is fixed.
const SLOTS: usize = 16_384;

/// An org, or all anonymous callers together, may open this many times one address's intents.
const CROWD: i64 = 20;

pub struct Limits {
    ledger: Arc<Semaphore>,
    chains: Arc<Semaphore>,
    bad: Meter,
    bad_cost_ms: i64,
    intents: Meter,
    intent_cost_ms: i64,
}

/// When each client's recent acts will have been forgotten.
struct Meter {
    clear_at_ms: Box<[AtomicI64]>,
    hasher: RandomState,
}

impl Meter {
    fn new() -> Self {
        Self {
            clear_at_ms: (0..SLOTS).map(|_| AtomicI64::new(0)).collect(),
            hasher: RandomState::new(),
        }
    }

    /// Counts an act, and returns how long the client's earlier ones will be remembered.
    fn add(&self, client: &str, cost_ms: i64, now_ms: i64) -> i64 {
        let slot = &self.clear_at_ms[self.hasher.hash_one(client) as usize % SLOTS];
        slot.fetch_max(now_ms, Ordering::Relaxed);
        slot.fetch_add(cost_ms, Ordering::Relaxed) - now_ms
    }
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let [ledger, chains] = [MAX_IN_FLIGHT; 2].map(|places| Arc::new(Semaphore::new(places)));
        let bad_cost_ms = 1000 / i64::from(config.x402.bad_payments_per_second.get());
        let intent_cost_ms = MINUTE_MS
            / config.stripe.as_ref().map_or(1, |stripe| i64::from(stripe.intents_per_minute.get()));
        Self {
            ledger,
            chains,
            bad: Meter::new(),
            bad_cost_ms,
            intents: Meter::new(),
            intent_cost_ms,
        }
    }

    /// A place for a payment that has not been read yet.
    pub fn admit(&self, client: &str, now_ms: i64) -> Result<OwnedSemaphorePermit, Stop> {
        // Until then its payments are still checked, so that a good one passes soon after a flood.
        if !client.is_empty() && self.bad.add(client, 0, now_ms) > 2 * BURST_MS {
            return Err(too_many());
        }
        take(&self.ledger)
    }

    /// The place to swap it for, if it turns out to be for a chain or a card.
    pub fn admit_to_chain(&self) -> Result<OwnedSemaphorePermit, Stop> {
        take(&self.chains)
    }

    /// Counts a bad payment, and refuses a client who has sent too many.
    pub fn count_bad(&self, client: &str, now_ms: i64) -> Result<(), Stop> {
        let flooding =
            !client.is_empty() && self.bad.add(client, self.bad_cost_ms, now_ms) >= BURST_MS;
        if flooding { Err(too_many()) } else { Ok(()) }
    }

    /// Counts a PaymentIntent that is about to be made for a challenge.
    pub fn admit_intent(&self, ask: &Ask, now_ms: i64) -> Result<(), Stop> {
        let crowd = (
            ask.principal.as_ref().map_or("anyone", |caller| &caller.org),
            self.intent_cost_ms / CROWD,
        );
        let meters = [
            ask.principal.is_none().then_some((ask.client.as_str(), self.intent_cost_ms)),
            Some(crowd),
        ];
        if meters
            .iter()
            .flatten()
            .any(|(who, cost_ms)| self.intents.add(who, 0, now_ms) + cost_ms > MINUTE_MS)
        {
            let wait_secs = self.intent_cost_ms / 1000 + 1;
            return Err(Stop::refused(
                429,
                "too_many_intents",
                "too many PaymentIntents were asked for; slow down",
            )
            .retry_after(wait_secs as u32));
        }
        meters
            .iter()
            .flatten()
            .for_each(|(who, cost_ms)| _ = self.intents.add(who, *cost_ms, now_ms));
        Ok(())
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
        let limits = Limits::new(&Config::default());
        assert_eq!((0..1001).filter(|_| limits.count_bad("a", 1).is_ok()).count(), 500);
        assert!(limits.admit("a", 1).is_err() && limits.admit("a", 20).is_ok());
        assert!(limits.count_bad("a", 5_020).is_ok());
    }

    #[test]
    fn slow_chains_leave_the_ledger_its_places() {
        let limits = Limits::new(&Config::default());
        let held: Vec<_> = std::iter::from_fn(|| limits.admit_to_chain().ok()).collect();
        assert!(held.len() == MAX_IN_FLIGHT && limits.admit("", 0).is_ok());
    }
}
