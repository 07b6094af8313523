//! Crawlers: a token or a signature in the request, and the price in Cloudflare's headers.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::Context;
use farebox_plane::rail::{self, Header, Rendering};
use farebox_wire::{
    CRAWLER, LEDGER_NETWORK, Usd,
    accept_payment::PaymentMethod,
    headers::{CRAWLER_EXACT_PRICE, CRAWLER_MAX_PRICE, CRAWLER_PAYMENT},
};
use serde_json::json;

use super::{Dialect, Draft, Habits, QuoteTokens, Quoted, json_body};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

const BY_TOKEN: Carrier = Carrier::Named(rail::Dialect::CrawlerToken);
const BY_SIGNATURE: Carrier = Carrier::Named(rail::Dialect::CrawlerSignature);
const ERROR: &str = "crawler-error";

pub struct Crawler {
    tokens: Arc<QuoteTokens>,
    token_header: String,
}

impl Crawler {
    pub fn new(tokens: &Arc<QuoteTokens>, context: &Context) -> Self {
        Self { tokens: tokens.clone(), token_header: context.config.crawlers.header.clone() }
    }
}

#[async_trait]
impl Dialect for Crawler {
    fn habits(&self) -> Habits {
        Habits { method: Some(PaymentMethod::Crawler), repeats_terms: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        [BY_TOKEN, BY_SIGNATURE].contains(carrier)
    }

    fn read(&self, carrier: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let payload = match *carrier == BY_TOKEN {
            true => json!({"token": text.trim()}),
            false => json!({"signature": text}),
        };
        Ok(Credential::Implied { scheme: CRAWLER, network: LEDGER_NETWORK, payload })
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        _: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        if self.rank(request, quote).is_none() {
            return Err(FlowError::rejected(
                "invalid_scheme",
                "this listing takes no crawler payments",
            ));
        }
        // A crawler that has not signed is told that before it is told about its price.
        request.payment.iter().try_for_each(|payment| payment.identity().map(drop))?;
        check_price(request, quote.amount)?;
        let spends = self.tokens.check_beside(request, quote, PaymentMethod::Crawler).await?;
        Ok(Echo { quote: spends, ..Echo::default() })
    }

    fn rank(&self, request: &PaymentRequest, quote: &Quote) -> Option<usize> {
        request.http.as_ref().and(quote.position_of(CRAWLER))
    }

    async fn challenge(&self, draft: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        let price = draft.quote.amount;
        draft.headers.extend([
            Header::new(
                CRAWLER_PAYMENT,
                format!("realm=\"ai-crawl\" currency=\"USD\" price=\"{price}\""),
            ),
            Header::new("crawler-price", format!("USD {price}")),
        ]);
        Ok(None)
    }

    fn explain(&self, draft: &mut Draft<'_>, _: bool) {
        if draft.error.is_none() && draft.request.field("signature-input").is_some() {
            draft.headers.push(Header::new(ERROR, "MissingCrawlerPrice"));
        }
        let body = json!({
            "error": "payment_required",
            "price": draft.quote.amount,
            "currency": "USD",
            "target": draft.request.target(),
            "header": self.token_header,
        });
        draft.body = Some(json_body("application/json", body.to_string()));
    }

    fn receipt(&self, _: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        vec![Header::new("crawler-charged", format!("USD {}", claim.charge()))]
    }

    /// Only Cloudflare's own codes start with a capital.
    fn reword(&self, _: u16, reason: &str) -> Option<Rendering> {
        let is_theirs = reason.starts_with(char::is_uppercase);
        is_theirs.then(|| Rendering { headers: vec![Header::new(ERROR, reason)], body: None })
    }

    fn lacks_funds(&self) -> Option<FlowError> {
        Some(FlowError::refused(
            403,
            "PaymentFailed",
            "the crawler's balance does not cover the price",
        ))
    }
}

/// Checks the price that the crawler agrees to.
fn check_price(request: &PaymentRequest, price: Usd) -> Result<(), FlowError> {
    let (name, typed) = match (request.field(CRAWLER_EXACT_PRICE), request.field(CRAWLER_MAX_PRICE))
    {
        (None, None) => return Ok(()),
        (Some(exact), None) => (CRAWLER_EXACT_PRICE, exact),
        (None, Some(most)) => (CRAWLER_MAX_PRICE, most),
        _ => {
            return Err(FlowError::refused(
                400,
                "ConflictingPriceHeaders",
                "send one price header, not both",
            ));
        }
    };
    let agreed = typed
        .strip_prefix("USD ")
        .filter(|amount| amount.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'));
    match (name, agreed.and_then(|amount| amount.parse::<Usd>().ok())) {
        (_, None) => Err(FlowError::refused(
            400,
            "InvalidCrawlerPriceValue",
            "write the price as `USD 0.01`",
        )),
        (CRAWLER_EXACT_PRICE, Some(exact)) if exact != price => {
            Err(FlowError::rejected("InvalidCrawlerExactPrice", "that is not the price"))
        }
        (CRAWLER_MAX_PRICE, Some(most)) if most < price => {
            Err(FlowError::rejected("InvalidCrawlerMaxPrice", "the price is higher than that"))
        }
        _ => Ok(()),
    }
}
