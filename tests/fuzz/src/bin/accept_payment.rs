//! No header loses a sound entry, and no choice names a rail that is not offered.

#![no_main]

use farebox_wire::accept_payment::{Choice, PaymentMethod, choose, parse};

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

fn check(text: &str) {
    let entries = parse(&format!("x402,{text}"));
    assert!(
        entries[0].method == "x402"
            && entries.is_sorted_by(|one, next| one.quality >= next.quality)
    );
    assert!(entries.iter().all(|entry| entry.quality <= 1000 && entry.method.len() <= 64));
    for (header, accept) in [(text, ""), ("", text)] {
        if let Choice::Listed { rails, .. } =
            choose(header, accept, &[PaymentMethod::Mpp, PaymentMethod::X402])
        {
            assert!(
                !rails.is_empty()
                    && rails
                        .iter()
                        .all(|rail| [PaymentMethod::Mpp, PaymentMethod::X402].contains(rail))
            );
        }
    }
}
