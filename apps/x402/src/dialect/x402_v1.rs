//! x402 version 1. Its terms are in the usual body of a 402, and its payment echoes none of them.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::Config;
use farebox_plane::rail::Header;
use farebox_wire::{
    accept_payment::PaymentMethod,
    x402::{self, PaymentPayload, Requirements, v1},
};
use serde_json::{Map, Value, json};

use super::{Dialect, Draft, Habits, QuoteTokens, Supplement, keys::Live};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

#[derive(Clone)]
pub struct X402V1 {
    pub tokens: Arc<QuoteTokens>,
    pub config: Arc<Config>,
}

impl X402V1 {
    /// As much of a network's terms as it takes to read a signature.
    fn implied_terms(&self, scheme: String, network: &str) -> Requirements {
        let chain = self.config.networks.iter().find(|chain| chain.id == network);
        let domain = chain.and_then(|chain| chain.domain.clone());
        let extra =
            domain.into_iter().flat_map(|(name, version)| [("name", name), ("version", version)]);
        Requirements {
            scheme,
            network: network.into(),
            asset: chain.map(|chain| chain.asset.clone()).unwrap_or_default(),
            extra: extra.map(|(key, value)| (key.into(), value.into())).collect(),
            ..Requirements::default()
        }
    }
}

#[async_trait]
impl Dialect for X402V1 {
    fn habits(&self) -> Habits {
        Habits { has_payment_response: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        matches!(carrier, Carrier::Header(name) if name == v1::X_PAYMENT)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let payment = v1::Payment::from_json(&x402::decode_header(text.as_bytes())?)?;
        let network = v1::network_id(&payment.network).ok_or_else(FlowError::unknown_network)?;
        let terms = self.implied_terms(payment.scheme, network);
        Ok(Credential::stated(PaymentPayload::translated(terms, payment.payload.into())))
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let terms =
            quote.accepts.on(credential.network()).ok_or_else(FlowError::unknown_network)?;
        let spends = self.tokens.check_beside(request, quote, PaymentMethod::X402).await?;
        if quote.signed && spends.is_none() {
            return Err(FlowError::bad_quote(
                "this listing needs a signed quote, which version 1 cannot echo",
            ));
        }
        Ok(Echo { terms: Some(terms), quote: spends, challenge: None })
    }

    fn receipt(&self, _: &PaymentRequest, claim: &Claim, response: &str) -> Vec<Header> {
        let Ok(mut settled) = serde_json::from_str::<Map<String, Value>>(response) else {
            return Vec::new();
        };
        settled.shift_remove("extensions");
        settled.insert(
            "network".into(),
            v1::network_name(&claim.network).unwrap_or(&claim.network).into(),
        );
        vec![Header::new(v1::X_PAYMENT_RESPONSE, x402::encode_header(&json!(settled).to_string()))]
    }
}

impl Supplement for X402V1 {
    fn add_to_challenge(&self, draft: &mut Draft<'_>, _: &Live) {
        let Quote { accepts, resource, signed, .. } = draft.quote;
        let terms = if *signed { &[][..] } else { &accepts.terms };
        draft.members.extend(br#","x402Version":1,"accepts":"#);
        let _ = serde_json::to_writer(&mut draft.members, &v1::entries(terms, resource));
    }
}
