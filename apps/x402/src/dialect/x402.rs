//! x402 version 2: a payment that echoes one entry of `accepts`.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use farebox_plane::rail;
use farebox_wire::{
    CRAWLER, STRIPE,
    accept_payment::PaymentMethod,
    quote_token,
    x402::{self, PaymentPayload, Reason, Requirements, Resource, identifier},
};
use serde::Serialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{Dialect, Draft, Habits, QuoteTokens, Quoted};
use crate::claim::{
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

const USUAL_CHALLENGE_BYTES: usize = 1024;

/// What every challenge offers.
static EXTENSIONS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    [(identifier::NAME.to_owned(), identifier::declaration())].into_iter().collect()
});

static EXTENSIONS_JSON: LazyLock<Box<RawValue>> =
    LazyLock::new(|| to_raw_value(&*EXTENSIONS).unwrap_or_default());

/// [`x402::PaymentRequired`], made of borrowed parts so that a challenge copies little.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Required<'a> {
    x402_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    resource: &'a Resource,
    accepts: &'a RawValue,
    extensions: &'a RawValue,
}

/// The JSON for `PAYMENT-REQUIRED`. `signed` is a quote's nonce and its token.
fn required(quote: &Quote, error: Option<&str>, signed: Option<(&str, &str)>) -> String {
    let with_quote = signed.and_then(|(id, token)| to_raw_value(&extensions(id, token)).ok());
    let extensions = with_quote.as_ref().unwrap_or(&EXTENSIONS_JSON);
    let required = Required {
        x402_version: x402::VERSION,
        error,
        resource: &quote.resource,
        accepts: &quote.accepts.json,
        extensions,
    };
    let mut json = Vec::with_capacity(USUAL_CHALLENGE_BYTES);
    let _ = serde_json::to_writer(&mut json, &required);
    String::from_utf8(json).unwrap_or_default()
}

fn extensions(id: &str, token: &str) -> Map<String, Value> {
    EXTENSIONS
        .clone()
        .into_iter()
        .chain([(quote_token::EXTENSION.into(), quote_token::extension(id, token))])
        .collect()
}

pub struct X402 {
    tokens: Arc<QuoteTokens>,
}

#[async_trait]
impl Dialect for X402 {
    fn habits(&self) -> Habits {
        Habits {
            method: Some(PaymentMethod::X402),
            has_payment_response: true,
            is_for_any_body: true,
            ..Habits::default()
        }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        *carrier == Carrier::Named(rail::Dialect::X402)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let payment = PaymentPayload::from_json(&x402::decode_header(text.as_bytes())?)?;
        Ok(Credential::stated(payment))
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let Credential::Stated(envelope) = credential else {
            return Err(FlowError::unknown_scheme());
        };
        let terms = Some(chosen_terms(envelope, quote)?);
        let spends = match quote.signed {
            true => Some(Box::pin(self.check_echoed_quote(request, envelope, quote)).await?),
            false => self.tokens.check_beside(request, quote, PaymentMethod::X402).await?,
        };
        Ok(Echo { terms, quote: spends, challenge: None })
    }

    /// It stands where the listing names its first network.
    fn rank(&self, _: &PaymentRequest, quote: &Quote) -> Option<usize> {
        let first = quote.rails.iter().position(|rail| rail != STRIPE && rail != CRAWLER);
        (!quote.accepts.terms.is_empty()).then_some(first.unwrap_or(usize::MAX))
    }

    async fn challenge(&self, draft: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        if !draft.quote.signed {
            draft.payment_required = required(draft.quote, draft.error, None);
            return Ok(None);
        }
        let quoted = self.tokens.draft(draft.request, draft.quote, PaymentMethod::X402);
        let token = Box::pin(self.tokens.sign(&quoted.claims)).await?;
        draft.payment_required =
            required(draft.quote, draft.error, Some((&quoted.claims.jti, &token)));
        Ok(Some(quoted))
    }
}

impl X402 {
    pub fn new(tokens: &Arc<QuoteTokens>) -> Self {
        Self { tokens: tokens.clone() }
    }

    async fn check_echoed_quote(
        &self,
        request: &PaymentRequest,
        envelope: &PaymentPayload,
        quote: &Quote,
    ) -> Result<String, FlowError> {
        let token = envelope
            .extensions
            .get(quote_token::EXTENSION)
            .and_then(|echo| echo["info"]["quote"].as_str());
        let token = token.ok_or_else(|| {
            FlowError::bad_quote("the payment must echo the sbproxy-requirement extension")
        })?;
        let nonce = self.tokens.check(request, quote, PaymentMethod::X402, token).await?.jti;
        let echoed = envelope.echoes(&quote.resource, &extensions(&nonce, token));
        echoed.then_some(nonce).ok_or_else(|| {
            FlowError::invalid(
                Reason::InvalidRequirements,
                "`extensions` differs from the challenge",
            )
        })
    }
}

/// Our own copy of the entry that the client echoed.
fn chosen_terms<'a>(
    payment: &PaymentPayload,
    stated: &'a Quote,
) -> Result<&'a Requirements, FlowError> {
    let terms =
        stated.accepts.on(&payment.accepted.network).ok_or_else(FlowError::unknown_network)?;
    if !terms.is_echoed_by(&payment.accepted) {
        return Err(FlowError::invalid(
            Reason::InvalidRequirements,
            "`accepted` differs from the current terms",
        ));
    }
    if !payment.echoes(&stated.resource, &EXTENSIONS) {
        return Err(FlowError::invalid(
            Reason::InvalidRequirements,
            "`resource` or `extensions` differs from the challenge",
        ));
    }
    Ok(terms)
}
