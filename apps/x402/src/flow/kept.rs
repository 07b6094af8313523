//! The quota on answers that are kept for idempotency keys, for each payer and in all.
//!
//! The counts are in memory, so that no payment waits for a shared row. Reconcile takes them afresh
//! from the store, which is how a replica learns of expired answers and of the others' new ones.

use std::collections::HashMap;

use farebox_kit::{config::LimitsConfig, db::StoreError, limits::Limit};
use farebox_plane::rail::MAX_ANSWER_BYTES;
use parking_lot::Mutex;

use super::Flow;
use crate::{claim::Claim, store::ANSWER_ROW_BYTES};

/// After a count, this many times its length passes before the next.
const REST_FACTOR: i64 = 50;

pub struct KeptAnswers {
    per_payer: Limit,
    all: Limit,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    stored: Bytes,
    /// Those kept since the last count began.
    added: Bytes,
    count_again_ms: i64,
}

#[derive(Default)]
struct Bytes {
    by_payer: HashMap<String, usize>,
    all: usize,
}

impl Bytes {
    fn of(&self, payer: &str) -> usize {
        self.by_payer.get(payer).copied().unwrap_or(0)
    }

    fn add(&mut self, payer: String, bytes: usize) {
        *self.by_payer.entry(payer).or_default() += bytes;
        self.all += bytes;
    }
}

fn payer(claim: &Claim) -> &str {
    claim.payer.as_ref().unwrap_or(&claim.signer)
}

impl KeptAnswers {
    pub fn new(limits: &LimitsConfig) -> Self {
        let per_payer = limits.max_kept_bytes_per_payer.get();
        Self {
            per_payer: Limit { name: "limits.max_kept_bytes_per_payer", max: per_payer },
            all: Limit { name: "limits.max_kept_bytes", max: limits.max_kept_bytes.get() },
            counts: Mutex::default(),
        }
    }

    fn fits(&self, Counts { stored, added, .. }: &Counts, payer: &str, bytes: usize) -> bool {
        let used = [stored.of(payer) + added.of(payer), stored.all + added.all];
        let mut limits = [self.per_payer, self.all].into_iter().zip(used);
        let passed = limits.find(|(limit, used)| used + bytes > limit.max);
        passed.inspect(|(limit, _)| limit.report()).is_none()
    }

    /// Whether it is worth holding a claim's answer back in order to keep it.
    pub fn has_room_for(&self, claim: &Claim) -> bool {
        let large_bytes = MAX_ANSWER_BYTES.min(self.per_payer.max.min(self.all.max) / 4);
        self.fits(&self.counts.lock(), payer(claim), large_bytes)
    }

    /// Counts an answer, if the quota allows it.
    pub fn admit(&self, claim: &Claim, answer_bytes: usize) -> bool {
        let (mut counts, bytes) = (self.counts.lock(), answer_bytes + ANSWER_ROW_BYTES);
        let fits = self.fits(&counts, payer(claim), bytes);
        if fits {
            counts.added.add(payer(claim).to_owned(), bytes);
        }
        fits
    }
}

impl Flow {
    pub(super) async fn count_kept_answers(&self) -> Result<(), StoreError> {
        let (clock, counts) = (&self.context.clock, &self.kept.counts);
        let began_ms = clock.steady_ms();
        {
            let counts = &mut *counts.lock();
            if began_ms < counts.count_again_ms {
                return Ok(());
            }
            let added = std::mem::take(&mut counts.added).by_payer;
            added.into_iter().for_each(|(payer, bytes)| counts.stored.add(payer, bytes));
        }
        let counted = self.store.answer_bytes().await;
        let (counts, now_ms) = (&mut *counts.lock(), clock.steady_ms());
        counts.count_again_ms = now_ms + REST_FACTOR * (now_ms - began_ms);
        let by_payer: HashMap<_, _> = counted?.into_iter().collect();
        counts.stored = Bytes { all: by_payer.values().sum(), by_payer };
        metrics::gauge!("farebox_kept_answer_bytes").set(counts.stored.all as f64);
        Ok(())
    }
}
