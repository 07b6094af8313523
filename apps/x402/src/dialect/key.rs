//! Paying with an API key alone. The buyer sees no challenge, and gets x402's receipt.

use async_trait::async_trait;
use farebox_plane::rail;
use farebox_wire::{AUTO_PAY, LEDGER_NETWORK};
use serde_json::json;

use super::{Dialect, Habits};
use crate::claim::{
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

pub struct Key;

#[async_trait]
impl Dialect for Key {
    fn habits(&self) -> Habits {
        Habits { has_payment_response: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        *carrier == Carrier::Named(rail::Dialect::Key)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        Ok(Credential::Implied {
            scheme: AUTO_PAY,
            network: LEDGER_NETWORK,
            payload: json!({"nonce": text}),
        })
    }

    async fn check<'a>(
        &self,
        _: &PaymentRequest,
        _: &'a Quote,
        _: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        Ok(Echo::default())
    }
}
