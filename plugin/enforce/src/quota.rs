//! Bounds on what callers hold at once: bytes, places or anything else that can be counted.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use parking_lot::Mutex;

use crate::{ApiError, error::OVERLOADED};

const LOG_EVERY: Duration = Duration::from_secs(10);

/// A limit, under the name that the manual gives it.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// Its key in the config, if it has one.
    pub name: &'static str,
    /// The most that is allowed.
    pub max: usize,
}

impl Limit {
    /// Counts a refusal, and logs it unless that was done lately.
    pub fn report(self) {
        static LOGGED: Mutex<BTreeMap<&str, Instant>> = Mutex::new(BTreeMap::new());
        metrics::counter!("farebox_limits_reached_total", "limit" => self.name).increment(1);
        let mut logged = LOGGED.lock();
        if logged.get(self.name).is_none_or(|at| at.elapsed() >= LOG_EVERY) {
            logged.insert(self.name, Instant::now());
            drop(logged);
            tracing::warn!(limit = self.name, max = self.max, "a limit was reached");
        }
    }

    /// Reports the limit, and gives the answer that names it.
    pub fn refusal(self) -> ApiError {
        self.report();
        let message = format!("the limit {} of {} is reached; try again", self.name, self.max);
        let error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, OVERLOADED, message);
        ApiError { retry_after_secs: Some(1), ..error }
    }
}

/// A limit on what each holder has at once. A total is a quota with one holder.
pub struct Quota {
    limit: Limit,
    hasher: RandomState,
    /// Only holders who have something are here.
    held: Mutex<HashMap<u64, usize>>,
}

impl Quota {
    /// With nothing held.
    pub fn new(name: &'static str, max: usize) -> Arc<Self> {
        let limit = Limit { name, max };
        Arc::new(Self { limit, hasher: RandomState::new(), held: Mutex::default() })
    }

    /// The most that one holder may have.
    pub fn max(&self) -> usize {
        self.limit.max
    }

    fn add(&self, holder: u64, amount: usize, max: usize) -> bool {
        let mut held = self.held.lock();
        let sum = held.get(&holder).unwrap_or(&0).saturating_add(amount);
        if sum <= max {
            held.insert(holder, sum);
        }
        sum <= max
    }

    fn remove(&self, holder: u64, amount: usize) {
        let mut held = self.held.lock();
        match held.get_mut(&holder) {
            Some(sum) if *sum > amount => *sum -= amount,
            _ => drop(held.remove(&holder)),
        }
    }
}

/// An amount that counts against some quotas until it is dropped. It starts at zero.
#[derive(Default)]
pub struct Share {
    quotas: Vec<(Arc<Quota>, u64)>,
    amount: usize,
}

impl Share {
    /// Makes it count against the total `quota`. Call it before the share grows.
    pub fn of_all(self, quota: &Arc<Quota>) -> Self {
        self.of(quota, Some(()))
    }

    /// Makes it count against what `holder` has of `quota`, if there is a holder.
    pub fn of(mut self, quota: &Arc<Quota>, holder: Option<impl Hash>) -> Self {
        self.quotas.extend(holder.map(|holder| (quota.clone(), quota.hasher.hash_one(holder))));
        self
    }

    /// A new share of the same quotas.
    pub fn another(&self) -> Self {
        Self { quotas: self.quotas.clone(), amount: 0 }
    }

    /// Grows it, unless that would pass one of its limits.
    pub fn grow(&mut self, amount: usize) -> Result<(), ApiError> {
        if amount == 0 {
            return Ok(());
        }
        for (at, (quota, holder)) in self.quotas.iter().enumerate() {
            if !quota.add(*holder, amount, quota.limit.max) {
                self.quotas[..at].iter().for_each(|(quota, holder)| quota.remove(*holder, amount));
                return Err(quota.limit.refusal());
            }
        }
        self.amount += amount;
        Ok(())
    }

    /// The same, for a share that is new.
    pub fn take(mut self, amount: usize) -> Result<Self, ApiError> {
        self.grow(amount).map(|()| self)
    }

    /// Grows it past any limit, for work that has been paid for.
    pub fn take_regardless(mut self, amount: usize) -> Self {
        self.quotas.iter().for_each(|(quota, holder)| _ = quota.add(*holder, amount, usize::MAX));
        self.amount += amount;
        self
    }

    /// How much it has grown to.
    pub fn amount(&self) -> usize {
        self.amount
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if self.amount > 0 {
            self.quotas.iter().for_each(|(quota, holder)| quota.remove(*holder, self.amount));
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_share_is_refused_just_when_it_would_pass_a_limit_and_all_is_given_back() {
        let (all, each) = (Quota::new("all", 100), Quota::new("each", 40));
        let (mut rng, mut shares) = (StdRng::seed_from_u64(13), Vec::<(u8, Share)>::new());
        for _ in 0..5_000 {
            let (holder, amount) = (rng.random_range(0..4), rng.random_range(1..20));
            let sum = |whose: Option<u8>| -> usize {
                let theirs = shares.iter().filter(|it| whose.is_none_or(|whose| whose == it.0));
                theirs.map(|(_, share)| share.amount()).sum()
            };
            let fits = [sum(Some(holder)) + amount <= 40, sum(None) + amount <= 100];
            match Share::default().of(&each, Some(holder)).of_all(&all).take(amount) {
                Ok(share) => {
                    assert_eq!(fits, [true, true]);
                    shares.push((holder, share));
                }
                Err(refusal) => {
                    let name = if fits[0] { "all of 100" } else { "each of 40" };
                    assert!(fits != [true, true] && refusal.to_string().contains(name));
                    shares.swap_remove(rng.random_range(0..shares.len()));
                }
            }
        }
        drop(shares);
        assert!(all.held.lock().is_empty() && each.held.lock().is_empty());
    }
}
