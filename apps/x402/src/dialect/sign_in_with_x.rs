//! The `sign-in-with-x` extension, by which the holder of a pass asks without paying.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::Clock;
use farebox_wire::{
    LEDGER_NETWORK,
    sign_in::SignIn,
    x402::sign_in_with_x::{NAME, Proof, Scope, expires_ms},
};
use serde_json::json;

use super::{Dialect, Draft, QuoteTokens, Supplement, keys::Live};
use crate::claim::{
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

#[derive(Clone)]
pub struct SignInWithX {
    pub tokens: Arc<QuoteTokens>,
    pub clock: Clock,
}

fn scope(request: &PaymentRequest) -> Scope<'_> {
    let (scheme, rest) = request.url.split_once("://").unwrap_or_default();
    let origin_bytes = scheme.len() + "://".len() + rest.find(['/', '?']).unwrap_or(rest.len());
    Scope { origin: request.url.get(..origin_bytes).unwrap_or_default(), listing: &request.listing }
}

/// It is answered with terms, as any bad proof is, so that the client goes on to pay.
fn unreadable() -> FlowError {
    FlowError::rejected("invalid_siwx_payload", "the SIGN-IN-WITH-X header is not a proof")
}

#[async_trait]
impl Dialect for SignInWithX {
    fn detects(&self, carrier: &Carrier) -> bool {
        matches!(carrier, Carrier::Header(name) if name == NAME)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let proof = Proof::from_header(text).ok_or_else(unreadable)?;
        let payload = json!({"message": proof.message().ok_or_else(unreadable)?, "signature": proof.signature});
        Ok(Credential::Implied { scheme: NAME, network: LEDGER_NETWORK, payload })
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        _: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let message = credential.text("message").and_then(|text| SignIn::parse(text).ok());
        let (message, live) = (message.ok_or_else(unreadable)?, self.tokens.keys.live().await?);
        if !live.all.iter().any(|key| scope(request).is_answered_by(&message, &key.binding)) {
            return Err(FlowError::rejected(
                "invalid_siwx_nonce",
                "the proof answers no challenge of this listing",
            ));
        }
        let begins_ms = message.not_before.map_or(i64::MIN, |at| at.as_millisecond());
        match (begins_ms..expires_ms(&message)).contains(&self.clock.wall_ms()) {
            true => Ok(Echo::default()),
            false => Err(FlowError::rejected("invalid_siwx_expired", "the proof is not valid now")),
        }
    }
}

impl Supplement for SignInWithX {
    fn add_to_challenge(&self, draft: &mut Draft<'_>, keys: &Live) {
        if !draft.quote.honours_passes {
            return;
        }
        let networks: Vec<_> = draft.quote.accepts.terms.iter().map(|it| &*it.network).collect();
        let (key, now_ms) = (&keys.signing().binding, self.clock.wall_ms());
        if let Some(declared) =
            scope(draft.request).declaration(key, rand::random(), now_ms, &networks)
        {
            draft.extend(NAME, &declared);
        }
    }
}
