//! US dollar amounts, held as whole millionths.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const DECIMALS: usize = 6;
const MICROS_PER_USD: u64 = 1_000_000;

/// An exact, non-negative amount. In JSON it is a decimal string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[cfg_attr(feature = "openapi", schema(value_type = String, example = "0.01"))]
pub struct Usd(u64);

/// Why some text is not an amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    /// It is below zero.
    #[error("an amount cannot be negative")]
    Negative,
    /// It has a comma, which could mark decimals or thousands.
    #[error("a comma is ambiguous in an amount; write 1000 or 1.50")]
    Comma,
    /// It is not a decimal number.
    #[error("not an amount in US dollars; write it like 0.01")]
    NotDecimal,
    /// It is finer than a millionth of a dollar.
    #[error("more than 6 decimal places; the smallest unit is 0.000001")]
    TooPrecise,
    /// It is above the largest amount.
    #[error("more than the limit of 1000000000000 USD")]
    TooLarge,
}

impl Usd {
    /// The range from this amount to `max`, as people read it: `0.01`, or `0.01 to 0.05`.
    pub fn up_to(self, max: Self) -> String {
        if self == max { self.to_string() } else { format!("{self} to {max}") }
    }

    /// No money.
    pub const ZERO: Self = Self(0);
    /// The largest amount that parses.
    pub const MAX: Self = Self(1_000_000_000_000 * MICROS_PER_USD);

    /// An amount of this many millionths of a dollar.
    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    /// The amount in cents, if a card can pay it: whole cents, from 0.50 to 999,999.99.
    pub fn card_cents(self) -> Option<u64> {
        Some(self.0 / 10_000)
            .filter(|cents| self.0.is_multiple_of(10_000) && (50..100_000_000).contains(cents))
    }

    /// The amount in atomic units of a six-decimal dollar asset.
    pub const fn micros(self) -> u64 {
        self.0
    }
}

impl FromStr for Usd {
    type Err = AmountError;

    /// Reads an amount as people type it: `2.01`, `$2.01` or `2.01 USD`.
    fn from_str(text: &str) -> Result<Self, AmountError> {
        let text = text.trim().to_ascii_uppercase();
        let text = text.strip_suffix("USD").or(text.strip_prefix("USD")).unwrap_or(&text).trim();
        let text = text.strip_prefix('$').unwrap_or(text).trim();
        if text.starts_with(['-', '\u{2212}']) {
            return Err(AmountError::Negative);
        }
        if text.contains(',') {
            return Err(AmountError::Comma);
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        if digits.peek().is_none() || !digits.all(|byte| byte.is_ascii_digit()) {
            return Err(AmountError::NotDecimal);
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > DECIMALS {
            return Err(AmountError::TooPrecise);
        }
        let micros = format!("{whole}{fraction:0<DECIMALS$}").parse().ok();
        micros.map(Self).filter(|amount| *amount <= Self::MAX).ok_or(AmountError::TooLarge)
    }
}

impl fmt::Display for Usd {
    /// Prints two decimal places, or as many as the amount needs.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut fraction, mut places) = (self.0 % MICROS_PER_USD, DECIMALS);
        while places > 2 && fraction % 10 == 0 {
            (fraction, places) = (fraction / 10, places - 1);
        }
        write!(out, "{}.{fraction:0places$}", self.0 / MICROS_PER_USD)
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Decimal;
        impl de::Visitor<'_> for Decimal {
            type Value = Usd;

            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an amount in quotes, such as \"0.01\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Usd, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Decimal)
    }
}

/// Prints a gain or a loss, given in millionths of a dollar.
pub fn signed_usd(micros: i64) -> String {
    format!("{}{}", if micros < 0 { "-" } else { "" }, Usd::from_micros(micros.unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn a_typed_amount_equals_the_clean_one() {
        for text in
            ["2.01", "$2.01", " 2.01 ", "2.01 USD", "usd 2.01", "$ 02.0100000", "2.01\u{a0}"]
        {
            assert_eq!(text.parse(), Ok(Usd(2_010_000)), "{text:?}");
        }
        assert_eq!(".5".parse(), Ok(Usd(500_000)));
    }

    #[test]
    fn a_bad_amount_names_its_cause() {
        use AmountError::*;
        for (text, cause) in [
            ("0.0000001", TooPrecise),
            ("1abc", NotDecimal),
            ("-1", Negative),
            ("$-1", Negative),
            ("1,000", Comma),
            ("", NotDecimal),
            (".", NotDecimal),
            ("$", NotDecimal),
            ("1e-3", NotDecimal),
            ("1.2.3", NotDecimal),
            ("+1", NotDecimal),
            ("2 EUR", NotDecimal),
            ("99999999999999999999999", TooLarge),
        ] {
            assert_eq!(text.parse::<Usd>(), Err(cause), "{text:?}");
        }
    }

    #[test]
    fn a_json_number_is_not_an_amount() {
        let error = serde_json::from_str::<Usd>("0.01").unwrap_err();
        assert!(error.to_string().contains("in quotes"), "{error}");
    }

    #[test]
    fn every_amount_survives_printing() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..5_000 {
            let amount = Usd(rng.random_range(0..=Usd::MAX.0) >> rng.random_range(0..60));
            assert_eq!(amount.to_string().parse(), Ok(amount));
        }
    }

    #[test]
    fn text_with_a_nonzero_digit_is_never_free() {
        let mut rng = StdRng::seed_from_u64(2);
        let pieces = ["0", "000", "1", "9", ".", ",", "$", " ", "-", "USD", "é", "e"];
        for _ in 0..20_000 {
            let text: String =
                (0..rng.random_range(0..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            if let Ok(amount) = text.parse::<Usd>() {
                assert_eq!(amount == Usd::ZERO, !text.contains(['1', '9']), "{text:?}");
            }
        }
    }
}
