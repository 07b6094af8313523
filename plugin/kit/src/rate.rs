//! Counts what each caller has done lately, in a fixed amount of memory.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicI64, Ordering},
};

/// Callers share these by a keyed hash.
const SLOTS: usize = 16_384;

/// Each act adds its cost, in milliseconds, to its caller's backlog, and time works that off. A
/// rate limit is a limit on the backlog.
pub struct RateMeter {
    clear_at_ms: Box<[AtomicI64]>,
    hasher: RandomState,
}

impl Default for RateMeter {
    fn default() -> Self {
        let clear_at_ms = (0..SLOTS).map(|_| AtomicI64::new(0)).collect();
        Self { clear_at_ms, hasher: RandomState::new() }
    }
}

impl RateMeter {
    /// Counts an act, and returns the caller's backlog before it.
    pub fn add(&self, caller: &str, cost_ms: i64, now_ms: i64) -> i64 {
        let slot = &self.clear_at_ms[self.hasher.hash_one(caller) as usize % SLOTS];
        slot.fetch_max(now_ms, Ordering::Relaxed);
        slot.fetch_add(cost_ms, Ordering::Relaxed) - now_ms
    }
}
