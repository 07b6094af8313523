//! Reads a payment's id, or its transaction's, as people paste it.

use farebox_kit::{ApiError, text};
use farebox_wire::{SettlementId, networks::Family};

use crate::backend::is_payment_intent;

const MAX_PASTED_BYTES: usize = 2048;

/// What a pasted text can be. Bare hex digits can be either.
#[derive(Debug, Default, PartialEq)]
pub struct Pasted {
    pub id: Option<SettlementId>,
    pub transaction: Option<String>,
}

fn candidate(word: &str) -> Option<Pasted> {
    let lower = word.to_ascii_lowercase();
    let (id, transaction) = match lower.split_at_checked(2).unwrap_or_default() {
        ("x4", _) => (Some(lower.parse().ok()?), None),
        ("0x", _) => (None, Family::Evm.is_transaction(&lower).then_some(lower.clone())),
        ("pi", _) if is_payment_intent(&lower) => (None, Some(format!("pi{}", &word[2..]))),
        _ => match format!("x402_{lower}").parse() {
            Ok(id) => (Some(id), Some(format!("0x{lower}"))),
            Err(_) => (None, None),
        },
    };
    Some(Pasted { id, transaction }).filter(|found| *found != Pasted::default())
}

/// It may be in capitals or in quotes, be broken by spaces, lack its prefix, or be part of a URL.
pub fn read(field: &str, typed: &str) -> Result<Pasted, ApiError> {
    let typed = text::paragraph(field, typed, MAX_PASTED_BYTES)?;
    let joined: String = typed.split_whitespace().collect();
    let on_solana = |word: &str| {
        Family::Solana
            .is_transaction(word)
            .then(|| Pasted { id: None, transaction: Some(word.into()) })
    };
    let words =
        [&typed, &joined].map(|text| text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let found =
        words.into_iter().flatten().find_map(|word| candidate(word).or_else(|| on_solana(word)));
    found.ok_or_else(|| {
        ApiError::invalid(format!(
            "{field}: this is not an id; give a settlement id such as x402_6b1f…, a transaction's hash or a PaymentIntent's id"
        ))
    })
}

pub fn transaction(field: &str, typed: &str) -> Result<String, ApiError> {
    let found = read(field, typed).ok().and_then(|found| found.transaction);
    found.ok_or_else(|| {
        ApiError::invalid(format!(
            "{field}: this is not a transaction's hash, or a PaymentIntent's id"
        ))
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn an_id_is_read_however_it_is_pasted() {
        let mut rng = StdRng::seed_from_u64(20);
        for _ in 0..500 {
            let id = SettlementId(rng.random());
            let mut typed = id.to_string();
            if rng.random() {
                typed.drain(.."x402_".len());
            }
            if rng.random() {
                typed.make_ascii_uppercase();
            }
            if rng.random() {
                typed.insert(
                    rng.random_range(0..=typed.len()),
                    [' ', '\n', '\u{a0}'][rng.random_range(0..3)],
                );
            }
            let (before, after) = [
                ("", ""),
                ("\"", "\","),
                ("“", "”"),
                ("https://a.example/console/receipts/", "?a=1#b"),
            ][rng.random_range(0..4)];
            assert_eq!(
                read("query", &format!("{before}{typed}{after}")).unwrap().id,
                Some(id),
                "{typed}"
            );
        }
    }

    #[test]
    fn a_transaction_keeps_the_case_that_matters_and_anything_else_is_refused() {
        let (hash, signature) = (format!("0x{}", "ab".repeat(32)), "x4Zq".repeat(22));
        for (typed, read) in [
            (format!("https://basescan.org/tx/{}", hash.to_uppercase()), hash.as_str()),
            (format!("'{signature}'"), &signature),
            (" PI_3NkLq2 ".into(), "pi_3NkLq2"),
        ] {
            assert_eq!(transaction("txHash", &typed).unwrap(), read);
        }
        for typed in ["asdf", "", "0xcd", "x402_6b1f", "lst_8f3a61c2d04b97e5a1f0"] {
            assert!(read("query", typed).unwrap_err().to_string().contains("not an id"), "{typed}");
        }
    }
}
