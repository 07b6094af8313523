//! A payment for at most an amount. Its seller states the charge after serving it.

use farebox_wire::{
    Usd,
    shares::{self, Share},
};
use serde::{Deserialize, Serialize};

/// What a claim for a maximum freezes, besides that amount. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upto {
    /// A charge between zero and this is raised to it.
    pub min_micros: u64,
    /// Each org that shares the charge, its basis points, and whether that is the fee.
    pub cuts: Vec<(String, u32, bool)>,
}

impl Upto {
    /// What to take of `max`, for a charge as the seller wrote it. None if that is not an amount.
    pub fn charge(&self, stated: &str, max: Usd) -> Option<Usd> {
        let micros = stated.parse().map(Usd::micros).ok().or_else(|| computed_micros(stated))?;
        let raised = if micros == 0 { 0 } else { micros.max(self.min_micros) };
        Some(Usd::from_micros(raised).min(max))
    }

    pub fn shares(&self, charge: Usd) -> Vec<Share> {
        shares::divide(charge, self.cuts.iter().cloned())
    }
}

/// Reads a number as a program prints what it has computed, such as `3e-05` or
/// `0.30000000000000004`, to the nearest millionth.
fn computed_micros(stated: &str) -> Option<u64> {
    let dollars: f64 = stated.trim().parse().ok()?;
    (dollars.is_finite() && dollars >= 0.0).then(|| (dollars * 1e6).round() as u64)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn charge(stated: &str) -> Option<u64> {
        let upto = Upto { min_micros: 10, cuts: Vec::new() };
        upto.charge(stated, Usd::from_micros(500_000)).map(Usd::micros)
    }

    #[test]
    fn a_charge_is_zero_or_else_between_the_least_and_the_maximum() {
        for (stated, micros) in [
            ("0", 0),
            ("0.000001", 10),
            (" $0.003 ", 3_000),
            ("3e-05", 30),
            ("0.30000000000000004", 300_000),
            ("0.51", 500_000),
            ("1e300", 500_000),
        ] {
            assert_eq!(charge(stated), Some(micros), "{stated}");
        }
        for malformed in ["", "free", "-0.01", "0,003", "0.1, 0.2", "NaN", "inf"] {
            assert_eq!(charge(malformed), None, "{malformed}");
        }
    }

    #[test]
    fn an_amount_reads_the_same_however_a_program_prints_it() {
        let mut rng = StdRng::seed_from_u64(19);
        for _ in 0..5_000 {
            let micros = rng.random_range(10..=500_000);
            let dollars = micros as f64 * 0.1 * 0.00001;
            for text in
                [Usd::from_micros(micros).to_string(), format!("{dollars}"), format!("{dollars:e}")]
            {
                assert_eq!(charge(&text), Some(micros), "{text}");
            }
        }
    }
}
