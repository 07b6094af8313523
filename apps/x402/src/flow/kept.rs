//! The quota on answers that are kept for idempotency keys, for each payer and payee, and in all.
//!
//! The counts are in memory, so that no payment waits for a shared row. Reconcile takes them afresh
//! from the store, which is how a replica learns of expired answers and of the others' new ones.
//! An answer that is written during a count can be counted twice, or missed, until the next one.

use std::collections::HashMap;

use farebox_kit::{config::LimitsConfig, db::StoreError, limits::Limit};
use farebox_plane::rail::MAX_ANSWER_BYTES;
use parking_lot::Mutex;

use super::Flow;
use crate::{claim::Claim, store::ANSWER_ROW_BYTES};

/// After a count, this many times its length passes before the next.
const REST_FACTOR: i64 = 50;
/// Without a cap, one count that waited out a stalled store would put off the next for hours.
const MAX_REST_MS: i64 = 20_000;

pub struct KeptAnswers {
    /// For the payer, the payee and all.
    limits: [Limit; 3],
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    stored: Bytes,
    /// Those kept since the last count began.
    added: Bytes,
    count_again_ms: i64,
}

/// By holder, in the order of the limits.
#[derive(Default)]
struct Bytes([HashMap<String, usize>; 3]);

impl Bytes {
    fn add(&mut self, holders: [&str; 3], bytes: usize) {
        for (sums, holder) in self.0.iter_mut().zip(holders) {
            *sums.entry(holder.to_owned()).or_default() += bytes;
        }
    }

    fn of(&self, limit: usize, holder: &str) -> usize {
        self.0[limit].get(holder).copied().unwrap_or(0)
    }
}

/// On a chain a new signer costs nothing, so the payee's limit is what bounds one who pays themselves.
fn holders(claim: &Claim) -> [&str; 3] {
    [claim.payer.as_ref().unwrap_or(&claim.signer), &claim.payee_org, ""]
}

impl KeptAnswers {
    pub fn new(limits: &LimitsConfig) -> Self {
        let limits = [
            ("limits.max_kept_bytes_per_payer", limits.max_kept_bytes_per_payer),
            ("limits.max_kept_bytes_per_payee", limits.max_kept_bytes_per_payee),
            ("limits.max_kept_bytes", limits.max_kept_bytes),
        ];
        Self {
            limits: limits.map(|(name, max)| Limit { name, max: max.get() }),
            counts: Mutex::default(),
        }
    }

    fn fits(&self, Counts { stored, added, .. }: &Counts, claim: &Claim, bytes: usize) -> bool {
        let mut limits = self.limits.iter().zip(holders(claim)).enumerate();
        let passed = limits.find(|(at, (limit, holder))| {
            stored.of(*at, holder) + added.of(*at, holder) + bytes > limit.max
        });
        passed.inspect(|(_, (limit, _))| limit.report()).is_none()
    }

    /// Whether it is worth holding a claim's answer back in order to keep it.
    pub fn has_room_for(&self, claim: &Claim) -> bool {
        let large_bytes =
            self.limits.iter().fold(MAX_ANSWER_BYTES, |least, it| least.min(it.max / 4));
        self.fits(&self.counts.lock(), claim, large_bytes)
    }

    /// Counts an answer, if the quota allows it.
    pub fn admit(&self, claim: &Claim, answer_bytes: usize) -> bool {
        let (mut counts, bytes) = (self.counts.lock(), answer_bytes + ANSWER_ROW_BYTES);
        let fits = self.fits(&counts, claim, bytes);
        if fits {
            counts.added.add(holders(claim), bytes);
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
            for (stored, added) in counts.stored.0.iter_mut().zip(&mut counts.added.0) {
                added
                    .drain()
                    .for_each(|(holder, bytes)| *stored.entry(holder).or_default() += bytes);
            }
        }
        let counted = self.store.answer_bytes().await;
        let (counts, now_ms) = (&mut *counts.lock(), clock.steady_ms());
        counts.count_again_ms = now_ms + MAX_REST_MS.min(REST_FACTOR * (now_ms - began_ms));
        let mut stored = Bytes::default();
        counted?.iter().for_each(|(payer, payee, bytes)| stored.add([payer, payee, ""], *bytes));
        let total_bytes = stored.of(2, "") + counts.added.of(2, "");
        metrics::gauge!("farebox_kept_answer_bytes").set(total_bytes as f64);
        counts.stored = stored;
        Ok(())
    }
}
