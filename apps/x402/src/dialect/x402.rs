//! x402: a signed transfer that echoes our terms.

use std::{sync::LazyLock, time::Duration};

use farebox_wire::{
    accept_payment::Rail,
    quote_token,
    transfer::{MAX_CLOCK_LEAD_MS, Transfer},
    x402::{self, Malformed, PaymentPayload, Reason, Requirements, Resource, identifier},
};
use serde::Serialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{Credential, Proved, signed_quote};
use crate::{
    ask::Ask,
    backend::{Offered, Verified},
    flow::Flow,
    quote::Quote,
    stop::Stop,
};

const USUAL_CHALLENGE_BYTES: usize = 1024;

/// What every challenge offers.
static EXTENSIONS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    [(identifier::NAME.to_owned(), identifier::declaration())].into_iter().collect()
});

static EXTENSIONS_JSON: LazyLock<Box<RawValue>> =
    LazyLock::new(|| to_raw_value(&*EXTENSIONS).unwrap_or_default());

/// [`x402::PaymentRequired`], from parts that need not be copied or written again.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Required<'a> {
    x402_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    resource: &'a Resource,
    accepts: &'a [Requirements],
    extensions: &'a RawValue,
}

/// The JSON for `PAYMENT-REQUIRED`. `signed` is a quote's nonce and its token.
pub fn required(quote: &Quote, error: Option<&str>, signed: Option<(&str, &str)>) -> String {
    let with_quote = signed.and_then(|(id, token)| to_raw_value(&extensions(id, token)).ok());
    let extensions = with_quote.as_ref().unwrap_or(&EXTENSIONS_JSON);
    let required = Required {
        x402_version: x402::VERSION,
        error,
        resource: &quote.resource,
        accepts: &quote.accepts,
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

pub fn read(header: &str) -> Result<Credential, Malformed> {
    let envelope = PaymentPayload::from_json(&x402::decode_header(header.as_bytes())?)?;
    let transfer = Transfer::read(&envelope)?;
    Ok(Credential::X402(envelope.into(), transfer))
}

pub fn transfer<'a>(
    envelope: &PaymentPayload,
    read: &'a Option<Transfer>,
) -> Result<&'a Transfer, Stop> {
    read.as_ref().ok_or_else(|| match envelope.accepted.scheme.as_str() {
        x402::EXACT => Stop::invalid(Reason::InvalidNetwork, "this network is not offered"),
        _ => Stop::invalid(Reason::InvalidScheme, "only the exact scheme is offered"),
    })
}

impl Flow {
    pub async fn verify_x402(
        &self,
        ask: &Ask,
        envelope: &PaymentPayload,
        transfer: &Transfer,
        quote: &Quote,
    ) -> Result<Proved, Stop> {
        let (network, mut now_ms) = (&envelope.accepted.network, self.now().wall_ms);
        if let Ok(backend) = self.backend(network)
            && !quote.accepts.iter().any(|terms| terms.network == *network)
        {
            // If it is missing because it is down, the buyer must not be told to pay another way.
            backend.terms(quote.amount, &quote.payee).await?;
        }
        let terms = chosen_terms(envelope, quote)?;
        let spends = match quote.signed {
            true => Some(Box::pin(self.check_echoed_quote(ask, envelope, quote)).await?),
            false => self.check_quote_beside(ask, quote, Rail::X402).await?,
        };
        transfer.check_terms(terms)?;
        let (signer, signed_by_key, caller) =
            (transfer.payer(), transfer.is_signed_by_key(terms), ask.principal.as_ref());
        let lead_ms = transfer.begins_ms().saturating_sub(now_ms);
        if signed_by_key && (1..=MAX_CLOCK_LEAD_MS).contains(&lead_ms) {
            tokio::time::sleep(Duration::from_millis(lead_ms as u64)).await;
            now_ms += lead_ms;
        }
        transfer.check_time(now_ms.max(0) as u64 / 1000, 0)?;
        let offered = Offered { envelope, transfer, terms, signer: &signer, signed_by_key, caller };
        let Verified { payer, short, evidence } = self.backend(network)?.verify(offered).await?;
        Ok(Proved {
            signer,
            nonce: transfer.nonce(),
            payer,
            short,
            evidence,
            expires_ms: transfer.expires_ms(now_ms),
            quote: spends,
        })
    }

    async fn check_echoed_quote(
        &self,
        ask: &Ask,
        envelope: &PaymentPayload,
        quote: &Quote,
    ) -> Result<String, Stop> {
        let token = envelope
            .extensions
            .get(quote_token::EXTENSION)
            .and_then(|echo| echo["info"]["quote"].as_str());
        let token = token.ok_or_else(|| {
            signed_quote::invalid("the payment must echo the sbproxy-requirement extension")
        })?;
        let nonce = self.check_quote(ask, quote, Rail::X402, token).await?.jti;
        let echoed = envelope.echoes(&quote.resource, &extensions(&nonce, token));
        echoed.then_some(nonce).ok_or_else(|| {
            Stop::invalid(Reason::InvalidRequirements, "`extensions` differs from the challenge")
        })
    }
}

/// Our own copy of the entry that the client echoed.
fn chosen_terms<'a>(payment: &PaymentPayload, stated: &'a Quote) -> Result<&'a Requirements, Stop> {
    let terms = stated.accepts.iter().find(|terms| terms.network == payment.accepted.network);
    let terms = terms
        .ok_or_else(|| Stop::invalid(Reason::InvalidNetwork, "this network is not offered"))?;
    if !terms.is_echoed_by(&payment.accepted) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`accepted` differs from the current terms",
        ));
    }
    if !payment.echoes(&stated.resource, &EXTENSIONS) {
        return Err(Stop::invalid(
            Reason::InvalidRequirements,
            "`resource` or `extensions` differs from the challenge",
        ));
    }
    Ok(terms)
}
