//! Nothing that a stranger writes verifies, and a challenge that is read can be written again.

#![no_main]

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_wire::{
    payment_auth::{Challenge, Credential},
    quote_token::{self, Claims, Key},
};

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

fn check(text: &str) {
    for token in [text, &URL_SAFE_NO_PAD.encode(text)] {
        if let Ok(credential) = Credential::parse(token) {
            assert!(
                credential.spt.starts_with("spt_")
                    && credential.verify(&[b"key".into()], "a", 0, None).is_err()
            );
        }
        if quote_token::unverified::<Claims>(&format!("a.{token}.b")).is_some() {
            assert!(
                Key::new(&[1; 32]).verify::<Claims>("quote+jwt", &format!("a.{token}.b")).is_none()
            );
        }
    }
    if let Some(challenge) = Challenge::parse(text)
        && let Some(field) = challenge.render()
    {
        assert_eq!(Challenge::parse(&field), Some(challenge));
    }
}
