//! `exact`: a signed transfer of just the price, on an EVM network or on Solana.

use async_trait::async_trait;
use farebox_kit::Clock;
use farebox_wire::{
    Usd,
    x402::{EXACT, Requirements},
};

use super::{Scheme, signed};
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
        signed::is_of(EXACT, credential)
    }

    fn terms(&self, network: &str, amount: Usd, to: &Destination) -> Option<Requirements> {
        let (scheme, max_timeout_seconds) = (EXACT.into(), SIGNATURE_LIFE_SECS);
        Some(Requirements { scheme, max_timeout_seconds, ..signed::terms(network, amount, to) })
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        signed::identify(credential)
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        signed::authorize(payment, &self.clock, 0).await
    }
}
