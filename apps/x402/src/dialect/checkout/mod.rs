//! Paying in a browser. The 402 page puts the payment in a cookie and loads itself again, so the
//! browser gets the paid answer as it would any other: a page, a redirect or a download.
//!
//! The cookie holds an x402 payment that a wallet has signed, a voucher from the console, or a pass.

mod page;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::Context;
use farebox_plane::rail::{Header, Refusal, Rendering};
use farebox_wire::{LEDGER_NETWORK, headers::PAYMENT_COOKIE};
use serde_json::json;

pub use self::page::suits;
use super::{Dialect, Habits, QuoteTokens, X402};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::{PaymentRequest, without_query},
    seal::{PASS_COOKIE, PassHolder, Seal, VOUCHER, url_digest},
};

/// A refusal that asks for a longer wait than this is not tried again by itself.
const MAX_REFRESH_SECS: u32 = 5;

#[derive(Clone)]
pub struct Checkout {
    x402: Arc<X402>,
    seal: Seal,
    context: Context,
}

impl Checkout {
    pub fn new(tokens: &Arc<QuoteTokens>, seal: Seal, context: &Context) -> Self {
        Self { x402: X402::new(tokens).into(), seal, context: context.clone() }
    }

    fn attributes(&self, url: &str) -> String {
        let secure = if url.starts_with("https:") { "; Secure" } else { "" };
        format!("; Path={}; SameSite=Lax{secure}", cookie_path(&self.context.public_url, url))
    }

    fn set_cookie(&self, request: &PaymentRequest, value: &str, life_ms: i64) -> Header {
        let attributes = self.attributes(&request.url);
        Header::new(
            "set-cookie",
            format!("{PAYMENT_COOKIE}={value}; Max-Age={}{attributes}", (life_ms + 999) / 1000),
        )
    }
}

#[async_trait]
impl Dialect for Checkout {
    fn habits(&self) -> Habits {
        Habits { has_payment_response: true, is_ambient: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        matches!(carrier, Carrier::Header(name) if name == "cookie")
    }

    fn read(&self, carrier: &Carrier, text: &str) -> Result<Credential, FlowError> {
        let sealed =
            |scheme, payload| Ok(Credential::Implied { scheme, network: LEDGER_NETWORK, payload });
        match text.split_once('.') {
            Some((VOUCHER, _)) => {
                sealed(VOUCHER, json!({"sealed": text, "identifier": url_digest(text)}))
            }
            Some((PASS_COOKIE, _)) => sealed(PASS_COOKIE, json!({"sealed": text})),
            _ => self.x402.read(carrier, text).map_err(|_| unusable()),
        }
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        match credential {
            // The cookie comes with every request to its listing, so it must name the one that it pays for.
            Credential::Stated(payment)
                if payment.resource.is_none() || request.method != "GET" =>
            {
                Err(unusable())
            }
            Credential::Stated(_) => self.x402.check(request, quote, credential).await,
            Credential::Implied { .. } => Ok(Echo::default()),
        }
    }

    /// A pass takes the place of the payment that has bought it.
    fn receipt(&self, request: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        let cookie = |ends_ms| {
            let holder = PassHolder {
                listing: claim.listing.clone(),
                signer: claim.signer.clone(),
                ends_ms,
            };
            self.set_cookie(
                request,
                &self.seal.close(&holder),
                ends_ms - self.context.clock.wall_ms(),
            )
        };
        let is_set = request.payment_text().starts_with(PASS_COOKIE);
        claim.pass_ends_ms().filter(|_| !is_set).map(cookie).into_iter().collect()
    }

    /// While the outcome is open the browser asks again. Any other refusal ends the payment's cookie.
    fn show(&self, request: &PaymentRequest, refusal: &Refusal) -> Option<Rendering> {
        let wait_secs = refusal.retry_after_secs.filter(|secs| *secs <= MAX_REFRESH_SECS);
        let mut rendering =
            suits(request, false).then(|| page::refusal(refusal, wait_secs.is_some()))?;
        rendering.headers.push(match wait_secs {
            Some(secs) => Header::new("refresh", secs.max(2).to_string()),
            None => self.set_cookie(request, "", 0),
        });
        Some(rendering)
    }
}

/// On our own origin the cookie reaches only its listing, whose path has two segments: `/r/{name}`
/// or `/top-up/{name}`. Anywhere else the origin is the publisher's.
fn cookie_path(public_url: &str, url: &str) -> String {
    let Some(below) = without_query(url).strip_prefix(public_url).filter(|it| it.starts_with('/'))
    else {
        return "/".into();
    };
    let segments = public_url.split('/').skip(3).chain(below.split('/').skip(1).take(2));
    segments.flat_map(|segment| ["/", segment]).collect::<String>().replace(';', "%3B")
}

fn unusable() -> FlowError {
    FlowError::rejected(
        "invalid_cookie",
        "the payment in this browser's cookie is not for this request",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_our_own_origin_the_cookie_reaches_only_its_listing() {
        for (public_url, url, path) in [
            ("https://pay.example", "https://pay.example/r/tides/a/b?c=/d", "/r/tides"),
            ("https://pay.example", "https://pay.example/r/tides?c=/d", "/r/tides"),
            ("https://example.com/pay", "https://example.com/pay/r/tides/a", "/pay/r/tides"),
            ("https://pay.example", "https://pay.example/top-up/usdc?amount=5", "/top-up/usdc"),
            ("https://pay.example", "https://pay.example.org/r/tides/a", "/"),
            ("https://pay.example", "https://blog.example", "/"),
        ] {
            assert_eq!(cookie_path(public_url, url), path);
        }
    }
}
