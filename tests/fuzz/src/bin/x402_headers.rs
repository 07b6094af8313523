//! A payment that is read can be checked and named without a panic.

#![no_main]

use farebox_wire::{
    transfer::Transfer,
    x402::{PaymentPayload, decode_header, encode_header},
};

libfuzzer_sys::fuzz_target!(|text: &str| check(text.trim_end_matches('\n')));

fn check(text: &str) {
    if let Ok(bytes) = decode_header(text.as_bytes())
        && let Ok(json) = str::from_utf8(&bytes)
    {
        assert_eq!(encode_header(json), text);
    }
    let Ok(payment) = PaymentPayload::from_json(text.as_bytes()) else { return };
    assert!(payment.accepted.is_echoed_by(&payment.accepted));
    let _ = payment.identifier();
    if let Ok(Some(transfer)) = Transfer::read(&payment) {
        assert_eq!(transfer.settlement_id().to_string().parse(), Ok(transfer.settlement_id()));
        let _ = (
            transfer.digest(),
            transfer.payer(),
            transfer.expires_ms(0),
            transfer.check_time(1000, 6),
        );
        assert!(
            transfer.check_terms(&payment.accepted).is_err()
                || !matches!(transfer, Transfer::Evm(_))
                || !transfer.is_signed_by_key(&payment.accepted)
        );
    }
}
