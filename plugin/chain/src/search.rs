//! What a search of a chain's history remembers, so that a long one can be made in several goes.

use std::{collections::HashMap, time::Duration};

use farebox_wire::SettlementId;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How many blocks a query of logs spans, until a node refuses that many.
const WIDEST_SPAN: u64 = 500;
/// A refusal may have had another cause, so a narrower span is kept for only this long.
const KEEP_SPAN: Duration = Duration::from_secs(600);
/// Past this many unfinished searches, all start again.
const MAX_SEARCHES: usize = 10_000;

#[derive(Default)]
pub struct Searches {
    /// The first block or slot that each payment is yet to be looked for in.
    resume_at: Mutex<HashMap<SettlementId, u64>>,
    span: Mutex<Option<(u64, Instant)>>,
}

impl Searches {
    pub fn resume_at(&self, payment: SettlementId) -> Option<u64> {
        self.resume_at.lock().get(&payment).copied()
    }

    pub fn reached(&self, payment: SettlementId, height: u64) {
        let mut resume_at = self.resume_at.lock();
        if resume_at.len() >= MAX_SEARCHES {
            resume_at.clear();
        }
        resume_at.insert(payment, height);
    }

    pub fn ended(&self, payment: SettlementId) {
        self.resume_at.lock().remove(&payment);
    }

    pub fn span(&self) -> u64 {
        let kept = self.span.lock().filter(|(_, since)| since.elapsed() < KEEP_SPAN);
        kept.map_or(WIDEST_SPAN, |(span, _)| span)
    }

    pub fn keep_span(&self, span: u64) {
        if span < self.span() {
            *self.span.lock() = Some((span, Instant::now()));
        }
    }
}
