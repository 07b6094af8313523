//! What `exact` and `upto` share: terms in `accepts`, and a signed transfer that answers them.

use std::time::Duration;

use farebox_kit::Clock;
use farebox_wire::{Usd, transfer::MAX_CLOCK_LEAD_MS, x402::Requirements};

use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    quote::Destination,
    request::NewPayment,
};

/// Terms with no scheme, and no time in which to pay.
pub fn terms(network: &str, amount: Usd, to: &Destination) -> Requirements {
    let extra = to.extra.iter().map(|(key, value)| ((*key).into(), value.as_str().into()));
    Requirements {
        network: network.into(),
        amount: amount.micros().to_string(),
        asset: to.asset.clone(),
        pay_to: to.pay_to.clone(),
        extra: extra.collect(),
        ..Requirements::default()
    }
}

pub fn is_of(scheme: &str, credential: &Credential) -> bool {
    matches!(credential, Credential::Stated(envelope) if envelope.accepted.scheme == scheme)
}

pub fn identify(credential: &Credential) -> Result<Identity, FlowError> {
    let Credential::Stated(envelope) = credential else {
        return Err(FlowError::unknown_scheme());
    };
    let transfer = envelope.transfer()?;
    Ok(Identity { id: transfer.settlement_id(), digest: transfer.digest() })
}

/// The transfer must stay valid for `min_life_secs` more.
pub async fn authorize(
    payment: &NewPayment<'_>,
    clock: &Clock,
    min_life_secs: u64,
) -> Result<Authorization, FlowError> {
    let (envelope, terms) = payment.stated()?;
    let transfer = envelope.transfer()?;
    transfer.check_terms(terms)?;
    let (signed_by_key, mut now_ms) = (transfer.is_signed_by_key(terms), clock.wall_ms());
    let lead_ms = transfer.begins_ms().saturating_sub(now_ms);
    if signed_by_key && (1..=MAX_CLOCK_LEAD_MS).contains(&lead_ms) {
        tokio::time::sleep(Duration::from_millis(lead_ms as u64)).await;
        now_ms += lead_ms;
    }
    transfer.check_time(now_ms.max(0) as u64 / 1000, min_life_secs)?;
    Ok(Authorization {
        signer: transfer.payer(),
        nonce: transfer.nonce(),
        max_amount: payment.quote.amount,
        expires_ms: transfer.expires_ms(now_ms),
        needs_proof: !signed_by_key,
        can_serve_first: true,
        ..Authorization::default()
    })
}
