//! A signed message by which the holder of a pass says who they are. It pays nothing. Its payload
//! has the `message` and the `signature`.

use async_trait::async_trait;
use farebox_wire::{
    SettlementId,
    sign_in::SignIn,
    x402::sign_in_with_x::{self, NAME},
};
use sha2::{Digest, Sha256};

use super::Scheme;
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    request::NewPayment,
};

pub struct PassProof;

/// The message, its text and its signature.
fn read(credential: &Credential) -> Result<(SignIn, &str, &str), FlowError> {
    let signed = credential.text("message").zip(credential.text("signature"));
    let read =
        signed.and_then(|(text, signature)| Some((SignIn::parse(text).ok()?, text, signature)));
    read.ok_or_else(|| {
        FlowError::rejected("invalid_siwx_payload", "the proof is not a sign-in message")
    })
}

#[async_trait]
impl Scheme for PassProof {
    fn name(&self) -> &'static str {
        NAME
    }

    fn only_identifies(&self) -> bool {
        true
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let (message, _, signature) = read(credential)?;
        Ok(Identity {
            id: SettlementId::of_kind(NAME, [message.address, message.nonce].join(" ").as_bytes()),
            digest: Sha256::digest(signature).into(),
        })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let (message, text, signature) = read(payment.credential)?;
        if !message.is_signed(text, signature) {
            return Err(FlowError::rejected(
                "invalid_siwx_signature",
                "`address` did not sign the proof",
            ));
        }
        Ok(Authorization {
            max_amount: payment.quote.amount,
            expires_ms: sign_in_with_x::expires_ms(&message),
            signer: message.address,
            nonce: message.nonce,
            ..Authorization::default()
        })
    }
}
