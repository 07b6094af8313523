//! Fees and splits. Each share is rounded down, and the payee has the rest, so no unit is lost.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Usd;

const WHOLE: u32 = 10_000;

/// From 0 to 100, in hundredths. In JSON it is a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, utoipa::ToSchema)]
#[schema(value_type = String, example = "2.5")]
pub struct Percent(u32);

/// A text that is not a percentage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a percentage from 0 to 100 with at most two decimal places, like 2.5")]
pub struct PercentError;

/// The part of a payment that goes to an org other than its payee. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Who gets it.
    pub org: String,
    /// How much, in millionths of a dollar.
    pub micros: u64,
    /// It is the platform's fee, and not a split.
    pub fee: bool,
}

impl Percent {
    /// The percentage, in hundredths of a percent.
    pub const fn basis_points(self) -> u32 {
        self.0
    }

    /// Whether `parts` add up to 100 at most.
    pub fn fit(parts: impl IntoIterator<Item = Self>) -> bool {
        parts.into_iter().map(|part| u64::from(part.0)).sum::<u64>() <= WHOLE.into()
    }
}

impl FromStr for Percent {
    type Err = PercentError;

    fn from_str(text: &str) -> Result<Self, PercentError> {
        let digits = text.trim().trim_end_matches('%').trim_end();
        let plain = digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        let millionths = digits.parse::<Usd>().ok().filter(|_| plain).ok_or(PercentError)?.micros();
        let exact = millionths.is_multiple_of(10_000) && millionths <= 100_000_000;
        exact.then_some(Self((millionths / 10_000) as u32)).ok_or(PercentError)
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            format!("{}.{:02}", self.0 / 100, self.0 % 100)
                .trim_end_matches('0')
                .trim_end_matches('.'),
        )
    }
}

impl Serialize for Percent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Percent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let typed = serde_json::Value::deserialize(deserializer)?;
        typed
            .as_str()
            .map_or_else(|| typed.to_string().parse(), str::parse)
            .map_err(de::Error::custom)
    }
}

fn portion(of: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(of) * u128::from(numerator)).checked_div(denominator.into()).unwrap_or_default()
        as u64
}

/// The shares of `amount`, from cuts of an org, basis points and whether it is the fee. The fee
/// comes first, and the splits are of what it leaves.
pub fn divide(amount: Usd, cuts: impl IntoIterator<Item = (String, u32, bool)>) -> Vec<Share> {
    let (mut base, mut left) = (amount.micros(), amount.micros());
    let take = |(org, basis_points, fee): (String, u32, bool)| {
        let micros = portion(base, basis_points.min(WHOLE).into(), WHOLE.into()).min(left);
        left -= micros;
        base -= if fee { micros } else { 0 };
        (micros > 0).then_some(Share { org, micros, fee })
    };
    cuts.into_iter().filter_map(take).collect()
}

/// What the payee has of `amount`.
pub fn rest(amount: Usd, shares: &[Share]) -> Usd {
    Usd::from_micros(amount.micros().saturating_sub(shares.iter().map(|share| share.micros).sum()))
}

/// What each share gives back of a `refund` that follows `earlier` ones. The payee gives the rest.
///
/// Each takes its part of what the ones before it left, so that no part, the payee's included, ever
/// shrinks as refunds add up. When they reach `amount`, each has given back just what it got.
pub fn give_back(amount: Usd, shares: &[Share], earlier: Usd, refund: Usd) -> Vec<Share> {
    let (mut whole, mut totals) =
        (amount.micros(), [earlier.micros(), earlier.micros() + refund.micros()]);
    let part = |share: &Share| {
        let [before, after] = totals.map(|total| portion(share.micros, total, whole));
        (whole, totals) = (whole - share.micros, [totals[0] - before, totals[1] - after]);
        Share { micros: after - before, ..share.clone() }
    };
    shares.iter().map(part).collect()
}

/// Shares as a store keeps them: nothing if there are none.
pub fn stored(shares: &[Share]) -> Option<String> {
    (!shares.is_empty()).then(|| serde_json::json!(shares).to_string())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_percentage_reads_as_people_type_it() {
        for typed in ["2.5", " 2.50 % ", "02.5%"] {
            assert_eq!(
                typed
                    .parse::<Percent>()
                    .map(|percent| (percent.basis_points(), percent.to_string())),
                Ok((250, "2.5".into()))
            );
        }
        assert_eq!(
            ["0", "10", "100"].map(|typed| typed.parse::<Percent>().unwrap().to_string()),
            ["0", "10", "100"]
        );
        for typed in ["2,5", "-1", "100.01", "0.001", "$2", ""] {
            assert_eq!(typed.parse::<Percent>(), Err(PercentError), "{typed}");
        }
    }

    #[test]
    fn no_unit_is_lost_in_dividing_and_refunds_in_any_steps_return_each_share_whole() {
        let mut rng = StdRng::seed_from_u64(250);
        for _ in 0..5000 {
            let digits = rng.random_range(1..18);
            let amount = Usd::from_micros(rng.random_range(1..10u64.pow(digits)));
            let cuts = (0..rng.random_range(0..6))
                .map(|at| (format!("org{at}"), rng.random_range(0..=2500), at == 0));
            let shares = divide(amount, cuts.collect::<Vec<_>>());
            assert_eq!(
                shares.iter().map(|share| share.micros).sum::<u64>()
                    + rest(amount, &shares).micros(),
                amount.micros()
            );

            let (mut refunded, mut returned) = (0, vec![0; shares.len()]);
            while refunded < amount.micros() {
                let step = if rng.random_bool(0.3) {
                    1
                } else {
                    rng.random_range(1..=amount.micros() - refunded)
                };
                let parts =
                    give_back(amount, &shares, Usd::from_micros(refunded), Usd::from_micros(step));
                assert!(parts.iter().map(|part| part.micros).sum::<u64>() <= step);
                returned.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part.micros);
                refunded += step;
            }
            assert_eq!(returned, shares.iter().map(|share| share.micros).collect::<Vec<_>>());
        }
    }
}
