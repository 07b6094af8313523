//! `upto`: a Permit2 signature for a maximum, of which the seller takes what the answer cost.

use async_trait::async_trait;
use farebox_kit::Clock;
use farebox_wire::{
    Usd,
    x402::{Requirements, UPTO},
};

use super::{Scheme, signed};
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    quote::Destination,
    request::NewPayment,
};

/// A permit is drawn on after its answer has ended, so it must outlast a long stream.
const SIGNATURE_LIFE_SECS: u64 = 900;
/// A client may sign for less than that by this much, which allows for a slow clock.
const SLACK_SECS: u64 = 120;

pub struct Upto {
    pub clock: Clock,
}

#[async_trait]
impl Scheme for Upto {
    fn name(&self) -> &'static str {
        UPTO
    }

    fn takes(&self, credential: &Credential) -> bool {
        signed::is_of(UPTO, credential)
    }

    fn states_maximums(&self) -> bool {
        true
    }

    fn terms(&self, network: &str, amount: Usd, to: &Destination) -> Option<Requirements> {
        let (scheme, max_timeout_seconds) = (UPTO.into(), SIGNATURE_LIFE_SECS);
        Some(Requirements { scheme, max_timeout_seconds, ..signed::terms(network, amount, to) })
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        signed::identify(credential)
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let found =
            signed::authorize(payment, &self.clock, SIGNATURE_LIFE_SECS - SLACK_SECS).await?;
        Ok(Authorization { is_maximum: true, ..found })
    }
}
