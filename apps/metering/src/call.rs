//! A call to a model: what it costs, the states of its debt, and the caps on what goes unpaid.

use axum::http::StatusCode;
use farebox_kit::{ApiError, config::MeteringConfig, stored_enum};
use farebox_plane::Metered;
use farebox_wire::Usd;

/// More than any model reads or writes. It keeps a cost within what a store can sum.
pub const MAX_TOKENS: u32 = 100_000_000;
const BYTES_PER_TOKEN: usize = 4;

stored_enum! {
    /// `Running` ends as `Pending`, or as `Settled` if it cost nothing. `Pending` and `Failed` become
    /// `Settled` when they are paid, and `Failed` when a payment is refused.
    pub enum State {
        Running = "running",
        Pending = "pending",
        Failed = "failed",
        Settled = "settled",
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prices {
    pub input: Usd,
    pub cached: Usd,
    pub cache_write: Usd,
    pub output: Usd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input_tokens: u32,
    /// Of those, the ones that the upstream read from its cache, and the ones that it wrote there.
    pub cached_tokens: u32,
    pub cache_write_tokens: u32,
    pub output_tokens: u32,
    /// The upstream did not report it.
    pub estimated: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub id: String,
    pub account: String,
    pub listing: String,
    pub model: String,
    pub state: State,
    pub prices: Prices,
    pub usage: Usage,
    /// The most that it can cost while it runs, and then what it did.
    pub exposure: Usd,
    /// The payment, or else the idempotency key, that came with its request.
    pub admitted_by: Option<String>,
    /// The idempotency key, if a payment came too.
    pub paying_key: Option<String>,
    pub settlement: Option<String>,
    /// The oldest of the small debts that it is paid together with, which may be itself.
    pub paid_with: Option<String>,
    pub run: String,
    pub deadline_ms: i64,
    pub created_ms: i64,
}

/// What stands against an account before a new call.
#[derive(Clone, Copy, Debug)]
pub struct Exposure {
    pub running: u32,
    pub account: Usd,
    pub all: Usd,
    /// That of all who have never paid, if the account is one of them.
    pub newcomers: Option<Usd>,
}

impl Prices {
    pub fn of(model: &Metered) -> Self {
        Self {
            input: Usd::from_micros(model.input_per_million_micros),
            cached: Usd::from_micros(model.cached_input_per_million_micros),
            cache_write: Usd::from_micros(model.cache_write_per_million_micros),
            output: Usd::from_micros(model.output_per_million_micros),
        }
    }

    /// The most that so many tokens can cost, whatever the upstream's cache does with them.
    pub fn most(self, usage: Usage) -> Usd {
        Self { input: self.input.max(self.cached).max(self.cache_write), ..self }.cost(usage)
    }

    /// Exact, and rounded half up once.
    pub fn cost(self, usage: Usage) -> Usd {
        let part = |tokens: u32, price: Usd| u128::from(tokens) * u128::from(price.micros());
        let plain_tokens =
            usage.input_tokens.saturating_sub(usage.cached_tokens + usage.cache_write_tokens);
        let millionths = part(plain_tokens, self.input)
            + part(usage.cached_tokens, self.cached)
            + part(usage.cache_write_tokens, self.cache_write)
            + part(usage.output_tokens, self.output);
        Usd::from_micros(((millionths + 500_000) / 1_000_000).try_into().unwrap_or(u64::MAX))
    }
}

impl Usage {
    pub fn estimate(input_bytes: usize, output_bytes: usize) -> Self {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN).min(MAX_TOKENS as usize) as u32;
        Self {
            input_tokens: tokens(input_bytes),
            output_tokens: tokens(output_bytes),
            estimated: true,
            ..Self::default()
        }
    }
}

impl Call {
    pub fn cost(&self) -> Usd {
        self.prices.cost(self.usage)
    }

    /// The call once it is over. What it has used so far is what it costs.
    pub fn ended(self) -> Self {
        let state = if self.cost() == Usd::ZERO { State::Settled } else { State::Pending };
        Self { state, exposure: self.cost(), ..self }
    }
}

impl Exposure {
    /// Refuses a call that can cost `most`, if that would pass a cap.
    pub fn admit(self, most: Usd, caps: &MeteringConfig) -> Result<(), ApiError> {
        let over = |owed: Usd, cap: Usd| owed.micros().saturating_add(most.micros()) > cap.micros();
        let later = |code, message: String, seconds| {
            let mut error = ApiError::new(StatusCode::TOO_MANY_REQUESTS, code, message);
            error.retry_after_secs = Some(seconds);
            Err(error)
        };
        let MeteringConfig {
            max_calls_in_flight,
            max_debt_per_payer,
            max_newcomer_debt,
            max_debt,
            ..
        } = *caps;
        if most > max_debt_per_payer {
            let message = format!(
                "this call could cost {most} USD, and a payer may owe {max_debt_per_payer}; send less, or ask for fewer tokens"
            );
            Err(ApiError::new(StatusCode::BAD_REQUEST, "call_too_costly", message))
        } else if self.running >= max_calls_in_flight.get().into() {
            later(
                "too_many_calls",
                format!("a payer may have {max_calls_in_flight} calls running"),
                1,
            )
        } else if over(self.account, max_debt_per_payer) {
            later(
                "debt_cap",
                format!(
                    "with this call you could owe more than {max_debt_per_payer} USD; wait for your calls, or pay your debts"
                ),
                1,
            )
        } else if self.newcomers.is_some_and(|owed| over(owed, max_newcomer_debt)) {
            later(
                "newcomer_cap",
                "too much is owed by payers who have never paid; buy a bundle first, or try later"
                    .into(),
                60,
            )
        } else if over(self.all, max_debt) {
            later("total_debt_cap", "too much is owed by all payers together; try later".into(), 60)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn cost(input_tokens: u32, output_tokens: u32, input: u64, output: u64) -> u64 {
        let prices = Prices {
            input: Usd::from_micros(input),
            output: Usd::from_micros(output),
            ..Prices::default()
        };
        prices.cost(Usage { input_tokens, output_tokens, ..Usage::default() }).micros()
    }

    #[test]
    fn a_cost_is_rounded_half_up_once() {
        assert_eq!(cost(500, 200, 140_000, 280_000), 126);
        assert_eq!(
            [
                cost(1, 0, 499_999, 0),
                cost(1, 0, 500_000, 0),
                cost(1, 1, 250_000, 250_000),
                cost(1, 1, 500_000, 500_000)
            ],
            [0, 1, 1, 1]
        );
        let mut rng = StdRng::seed_from_u64(126);
        for _ in 0..10_000 {
            let ([read, written], [input, output]) = (
                [0; 2].map(|_| rng.random_range(0..1_000_000)),
                [0; 2].map(|_| rng.random_range(0..100_000_000)),
            );
            let exact = (u64::from(read) * input + u64::from(written) * output) as i64;
            assert!(
                (-499_999..=500_000)
                    .contains(&(cost(read, written, input, output) as i64 * 1_000_000 - exact))
            );
        }
    }
}
