//! No Web Bot Auth signature that a stranger writes verifies, whatever request it covers.

#![no_main]

use farebox_wire::{
    bot_auth::{Message, Signed},
    solana::Keypair,
};

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

/// A seed is `Signature-Input`, `Signature`, the URL and the value of every field, between tabs.
fn check(seed: &str) {
    let mut parts = seed.split('\t');
    let [inputs, signatures, url, value] = [(); 4].map(|()| parts.next().unwrap_or_default());
    let Some(signed) = Signed::parse(inputs, signatures) else { return };
    let message = Message { method: "GET", url, field: &|_| Some(value.into()) };
    let public = Keypair::from_seed([9; 32]).key().0;
    assert!(!signed.verify(&public, &message, signed.expires_secs - 1));
}
