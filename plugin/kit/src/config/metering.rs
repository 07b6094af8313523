//! `[sign_in]` and `[metering]`.

use std::num::NonZeroU16;

use farebox_wire::Usd;
use serde::Deserialize;

use super::Millis;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SignInConfig {
    /// How long a wallet's access token lasts.
    pub access_ms: Millis,
    /// How long after signing in it can be refreshed.
    pub refresh_ms: Millis,
}

impl Default for SignInConfig {
    fn default() -> Self {
        Self { access_ms: Millis(900_000), refresh_ms: Millis(86_400_000) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MeteringConfig {
    /// How many calls to models one payer may have running.
    pub max_calls_in_flight: NonZeroU16,
    /// What one payer may owe, counting each running call at the most that it can cost.
    pub max_debt_per_payer: Usd,
    /// The same, over a day, for all who have never paid.
    pub max_newcomer_debt: Usd,
    /// The same for all payers, since one small payment ends being a newcomer.
    pub max_debt: Usd,
    /// How long a call to a model may take, to the end of its stream.
    pub call_timeout_ms: Millis,
}

impl Default for MeteringConfig {
    fn default() -> Self {
        Self {
            max_calls_in_flight: NonZeroU16::MIN.saturating_add(7),
            max_debt_per_payer: Usd::from_micros(1_000_000),
            max_newcomer_debt: Usd::from_micros(20_000_000),
            max_debt: Usd::from_micros(200_000_000),
            call_timeout_ms: Millis(600_000),
        }
    }
}
