//! `exact`: a signed transfer of just the price, on an EVM network or on Solana.

use std::time::Duration;

use async_trait::async_trait;
use farebox_kit::Clock;
use farebox_wire::{
    Usd,
    transfer::MAX_CLOCK_LEAD_MS,
    x402::{EXACT, Requirements},
};

use super::Scheme;
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    quote::Destination,
    request::NewPayment,
};

/// How long a client's signature stays valid. It allows for a slow clock.
const SIGNATURE_LIFE_SECS: u64 = 300;

pub struct Exact {
    pub clock: Clock,
}

#[async_trait]
impl Scheme for Exact {
    fn name(&self) -> &'static str {
        EXACT
    }

    fn takes(&self, credential: &Credential) -> bool {
        matches!(credential, Credential::Stated(envelope) if envelope.accepted.scheme == EXACT)
    }

    fn terms(&self, network: &str, amount: Usd, to: &Destination) -> Option<Requirements> {
        let extra = to.extra.iter().map(|(key, value)| ((*key).into(), value.as_str().into()));
        Some(Requirements {
            scheme: EXACT.into(),
            network: network.into(),
            amount: amount.micros().to_string(),
            asset: to.asset.clone(),
            pay_to: to.pay_to.clone(),
            max_timeout_seconds: SIGNATURE_LIFE_SECS,
            extra: extra.collect(),
        })
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let Credential::Stated(envelope) = credential else {
            return Err(FlowError::unknown_scheme());
        };
        let transfer = envelope.transfer()?;
        Ok(Identity { id: transfer.settlement_id(), digest: transfer.digest() })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let (envelope, terms) = payment.stated()?;
        let transfer = envelope.transfer()?;
        transfer.check_terms(terms)?;
        let (signed_by_key, mut now_ms) = (transfer.is_signed_by_key(terms), self.clock.wall_ms());
        let lead_ms = transfer.begins_ms().saturating_sub(now_ms);
        if signed_by_key && (1..=MAX_CLOCK_LEAD_MS).contains(&lead_ms) {
            tokio::time::sleep(Duration::from_millis(lead_ms as u64)).await;
            now_ms += lead_ms;
        }
        transfer.check_time(now_ms.max(0) as u64 / 1000, 0)?;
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
}
