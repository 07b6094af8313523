//! A price that is read prints as itself.

#![no_main]

use farebox_wire::Usd;

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

fn check(text: &str) {
    if let Ok(price) = text.parse::<Usd>() {
        assert!(price <= Usd::MAX && price.to_string().parse() == Ok(price));
        assert!(price.card_cents().is_none_or(|cents| cents * 10_000 == price.micros()));
    }
}
