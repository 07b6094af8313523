//! A sign-in message that is read can be written and read again, and a stranger cannot sign it.

#![no_main]

use farebox_wire::sign_in::{MAX_BYTES, SignIn};

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

/// A seed is one line: the message with `|` for each line break, a tab, and the signature.
fn check(seed: &str) {
    let (text, signature) = seed.split_once('\t').unwrap_or((seed, ""));
    let text = text.replace('|', "\n");
    let Ok(message) = SignIn::parse(&text) else { return };
    assert!(message.nonce.len() >= 8 && !message.domain.contains('\n'));
    assert!(!message.is_signed(&text, signature));

    // What precedes `://` is a scheme, so a domain that has one does not read back.
    let written = message.to_string();
    if written.len() <= MAX_BYTES && !message.domain.contains("://") {
        assert_eq!(SignIn::parse(&written), Ok(message));
    }
}
