//! A transaction that is read has one encoding, and its signed message states all that was read.

#![no_main]

use farebox_wire::{
    solana::{Key, Payment, Transaction},
    transfer::Transfer,
    x402::{EXACT, Requirements},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));

fn check(bytes: &[u8]) {
    let Some(transaction) = Transaction::decode(bytes) else { return };
    assert_eq!(transaction.encode(), bytes);
    assert!(bytes.ends_with(transaction.message()) && !transaction.signers().is_empty());
    let _ = transaction.name();

    let payment = Payment(transaction);
    let _ = payment.priority_lamports();
    let terms = terms_of(&payment);
    let transfer = Transfer::Solana(payment);
    assert_eq!(transfer.settlement_id().to_string().parse(), Ok(transfer.settlement_id()));
    let _ = (transfer.digest(), transfer.payer(), transfer.nonce());
    // No seed has a real signature.
    assert!(transfer.check_terms(&terms).is_err());
}

/// Terms that the payment meets as far as it can, so that the later checks are reached.
fn terms_of(payment: &Payment) -> Requirements {
    let (transfer, fee_payer) = (payment.transfer(), payment.0.signers()[0]);
    Requirements {
        scheme: EXACT.into(),
        network: String::new(),
        amount: transfer.map(|it| it.amount.to_string()).unwrap_or_default(),
        asset: transfer.map(|it| it.mint.to_string()).unwrap_or_default(),
        pay_to: Key([3; 32]).to_string(),
        max_timeout_seconds: 60,
        extra: [("feePayer".into(), fee_payer.to_string().into())].into_iter().collect(),
    }
}
