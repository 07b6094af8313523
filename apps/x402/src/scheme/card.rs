//! A card. Only Stripe can say whether it pays, so the proof here is our own challenge, which the
//! dialect has checked.
//!
//! The payload has `challenge`, `terms` and `token` for a shared payment token, or `quote` for a
//! PaymentIntent that the buyer has confirmed.

use async_trait::async_trait;
use farebox_kit::config::TokenField;
use farebox_wire::{
    STRIPE, SettlementId,
    quote_token::{self, Claims},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::Scheme;
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    evidence::CardAction,
    request::NewPayment,
};

pub struct Card {
    pub token_field: TokenField,
}

fn quote_of(credential: &Credential) -> Result<(&str, Claims), FlowError> {
    let token = credential.text("quote").unwrap_or_default();
    let claims = quote_token::unverified(token);
    Ok((token, claims.ok_or_else(|| FlowError::bad_quote("Payment-Quote is not a quote token"))?))
}

#[async_trait]
impl Scheme for Card {
    fn name(&self) -> &'static str {
        STRIPE
    }

    /// The card's token is left out, so that one challenge is one payment whichever token it has.
    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        if let Some((challenge, terms)) = credential.text("challenge").zip(credential.text("terms"))
        {
            let digest = Sha256::new_with_prefix(challenge).chain_update(terms).finalize().into();
            return Ok(Identity {
                id: SettlementId::of_kind("stripe charge", challenge.as_bytes()),
                digest,
            });
        }
        let (token, claims) = quote_of(credential)?;
        Ok(Identity {
            id: SettlementId::of_intent(&claims.jti),
            digest: Sha256::digest(token).into(),
        })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let (nonce, expires_ms) =
            payment.echo.challenge.clone().ok_or_else(FlowError::unknown_scheme)?;
        let field = match self.token_field {
            TokenField::Nested => "payment_method_data[shared_payment_granted_token]",
            TokenField::TopLevel => "shared_payment_granted_token",
        };
        let action = match payment.credential.text("token") {
            Some(token) => CardAction::Charge { token: token.into(), field: field.into() },
            None => {
                let intent = quote_of(payment.credential)?.1.intent;
                CardAction::Capture { intent: intent.ok_or_else(FlowError::unknown_scheme)? }
            }
        };
        Ok(Authorization {
            // No address signs for a card. With a signer of its own, no payment covers another.
            signer: format!("{STRIPE}:{nonce}"),
            nonce,
            max_amount: payment.quote.amount,
            expires_ms,
            payer: payment.request.principal.as_ref().map(|caller| caller.org.clone()),
            evidence: Some(json!(action).to_string()),
            ..Authorization::default()
        })
    }
}
