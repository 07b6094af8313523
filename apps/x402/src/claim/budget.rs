//! The rule of a budget. A payment counts in full from its claim, and in the end for what it has cost.

use farebox_kit::clock::{DAY_MS, day_of, month_of, rfc3339};
use farebox_wire::Usd;

use super::{Claim, error::FlowError, state::PaymentState};

/// An org, and one of its API keys or linked addresses.
pub type Subject = (String, String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub org: String,
    pub subject: String,
    pub per_payment: Option<Usd>,
    pub per_day: Option<Usd>,
    pub per_month: Option<Usd>,
    /// No claim up to this `seq` has been counted.
    pub since_seq: i64,
    /// The start of the UTC day that the sums are for.
    pub day_ms: i64,
    pub day_spent: Usd,
    pub month_spent: Usd,
    /// Its API key pays on the ledger with no signature.
    pub auto_pay: bool,
}

/// A limit that a payment would pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exceeded {
    pub name: &'static str,
    pub limit: Usd,
    pub resets_ms: Option<i64>,
}

/// Those whose budgets a claim counts against.
pub fn subjects(claim: &Claim) -> impl Iterator<Item = Subject> {
    let org = claim.payer.as_ref().filter(|_| claim.covered_by.is_none());
    [claim.api_key_id.as_ref(), Some(&claim.signer)]
        .into_iter()
        .filter_map(move |subject| Some((org?.clone(), subject?.clone())))
}

/// The signer of what an API key pays by itself is this and the key's id.
pub const KEY_SIGNER: &str = "auto:";

pub fn is_by_key(claim: &Claim) -> bool {
    claim.signer.starts_with(KEY_SIGNER)
}

/// Whether a claim has ended at no cost to its payer.
pub fn is_free(payment: PaymentState) -> bool {
    matches!(payment, PaymentState::Refused | PaymentState::Voided)
}

/// How much of a claim counts against its budgets, in a state in which it has `captured` that much.
pub fn counted(claim: &Claim, payment: PaymentState, captured: Option<Usd>) -> Usd {
    if is_free(payment) { Usd::ZERO } else { captured.unwrap_or(claim.amount) }
}

impl Budget {
    /// The sums as they stand at a time. A clock that goes back resets nothing.
    pub fn at(&self, wall_ms: i64) -> Self {
        let day_ms = day_of(wall_ms).max(self.day_ms);
        let kept = |same: bool, spent: Usd| if same { spent } else { Usd::ZERO };
        Self {
            day_ms,
            day_spent: kept(day_ms == self.day_ms, self.day_spent),
            month_spent: kept(month_of(day_ms).contains(&self.day_ms), self.month_spent),
            ..self.clone()
        }
    }

    /// The budget after a payment, or else the limit that keeps it out longest.
    pub fn spend(&self, amount: Usd, wall_ms: i64) -> Result<Self, Exceeded> {
        let now = self.at(wall_ms);
        let [day_spent, month_spent] = [now.day_spent, now.month_spent]
            .map(|spent| Usd::from_micros(spent.micros().saturating_add(amount.micros())));
        for (name, limit, spent, resets_ms) in [
            ("perPayment", now.per_payment, amount, None),
            ("perMonth", now.per_month, month_spent, Some(month_of(now.day_ms).end)),
            ("perDay", now.per_day, day_spent, Some(now.day_ms + DAY_MS)),
        ] {
            if let Some(limit) = limit.filter(|limit| spent > *limit) {
                return Err(Exceeded { name, limit, resets_ms });
            }
        }
        Ok(Self { day_spent, month_spent, ..now })
    }

    /// Takes back a payment that was claimed at `wall_ms`, from the periods that are still current.
    pub fn give_back(&mut self, amount: Usd, wall_ms: i64) {
        let less = |counted: bool, spent: Usd| {
            Usd::from_micros(spent.micros().saturating_sub(if counted {
                amount.micros()
            } else {
                0
            }))
        };
        self.day_spent = less(day_of(wall_ms) == self.day_ms, self.day_spent);
        self.month_spent = less(month_of(wall_ms).contains(&self.day_ms), self.month_spent);
    }
}

/// The refusal of a claim that one of its `budgets` has no room for.
pub fn refusal(budgets: &[Budget], claim: &Claim) -> Option<FlowError> {
    let (subject, Exceeded { name, limit, resets_ms }) = budgets.iter().find_map(|budget| {
        Some((&budget.subject, budget.spend(claim.amount, claim.created_ms).err()?))
    })?;
    let resets =
        resets_ms.map_or("does not reset".into(), |at_ms| format!("resets at {}", rfc3339(at_ms)));
    let message = format!(
        "this would pass the {name} budget of {limit} USD for {subject}, which {resets}; nothing was charged. \
         Its owner can raise it in the console, or with `farebox x402 budgets set`"
    );
    let wait_secs =
        resets_ms.map(|at_ms| ((at_ms - claim.created_ms) as u64).div_ceil(1000) as u32);
    let refusal = FlowError::refused(402, "budget_exceeded", &message);
    Some(refusal.amend(|refusal| refusal.retry_after_secs = wait_secs))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_payment_passes_exactly_when_its_day_and_its_month_have_room() {
        let mut rng = StdRng::seed_from_u64(31);
        let [per_payment, per_day, per_month] =
            [8, 20, 150].map(|micros| Some(Usd::from_micros(micros)));
        let (mut budget, mut now_ms, mut paid) = (
            Budget { per_payment, per_day, per_month, ..Budget::default() },
            1_830_000_000_000,
            Vec::new(),
        );
        for _ in 0..1500 {
            now_ms += rng.random_range(0..DAY_MS / 3);
            if !paid.is_empty() && rng.random_bool(0.2) {
                let (at_ms, micros) =
                    paid.remove(paid.len() - 1 - rng.random_range(0..paid.len().min(9)));
                budget.give_back(Usd::from_micros(micros), at_ms);
            }
            let micros = rng.random_range(1..10);
            let within = |prefix: usize| {
                paid.iter()
                    .rev()
                    .take(200)
                    .filter(|(at_ms, _)| rfc3339(*at_ms)[..prefix] == rfc3339(now_ms)[..prefix])
                    .map(|(_, micros)| micros)
                    .sum::<u64>()
                    + micros
            };
            let fits = micros <= 8 && within(10) <= 20 && within(7) <= 150;
            match budget.spend(Usd::from_micros(micros), now_ms) {
                Ok(after) if fits => {
                    budget = after;
                    paid.push((now_ms, micros));
                }
                Err(exceeded) if !fits => assert!(
                    exceeded.resets_ms.is_none_or(|at_ms| at_ms > now_ms && at_ms % DAY_MS == 0)
                ),
                other => panic!("{other:?} at {now_ms}"),
            }
        }
    }
}
