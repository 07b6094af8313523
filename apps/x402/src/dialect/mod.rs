//! Headers in and out. A dialect finds a credential, checks that it answers our challenge, and puts
//! challenges, refusals and receipts in its own words. It proves no signature and moves no money.

mod bazaar;
mod checkout;
mod crawler;
mod draft;
mod evm_charge;
mod intent;
mod key;
mod keys;
mod negotiate;
mod payment_auth;
mod quote_tokens;
mod sign_in_with_x;
mod signed_receipts;
mod sponsoring;
mod x402;
mod x402_v1;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_plane::rail::{self, Header, Refusal, Rendering};
use farebox_wire::{accept_payment::PaymentMethod, quote_token::Claims};

pub use self::{
    bazaar::Bazaar,
    checkout::Checkout,
    crawler::Crawler,
    draft::{Draft, Supplement},
    evm_charge::EvmCharge,
    intent::{Intent, OpenIntent},
    key::Key,
    keys::Keyring,
    payment_auth::PaymentAuth,
    quote_tokens::QuoteTokens,
    sign_in_with_x::SignInWithX,
    signed_receipts::SignedReceipts,
    sponsoring::GasSponsoring,
    x402::X402,
    x402_v1::X402V1,
};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

/// One way of saying a price and a payment over HTTP.
#[async_trait]
pub trait Dialect: Send + Sync {
    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// Whether credentials that come in this place are its own.
    fn detects(&self, carrier: &Carrier) -> bool;

    /// [`FlowError::Invalid`] is answered with new terms, and any other error at once.
    fn read(&self, carrier: &Carrier, text: &str) -> Result<Credential, FlowError>;

    /// Checks that a credential answers the challenge that we would send for this request.
    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError>;

    /// Its place among the dialects that a listing offers, lowest first. None if it is not offered,
    /// or only as a [`Supplement`].
    fn rank(&self, _: &PaymentRequest, _: &Quote) -> Option<usize> {
        None
    }

    /// Adds its challenge to a 402. It returns the quote that it made for that, if it needed one.
    async fn challenge(&self, _: &mut Draft<'_>) -> Result<Option<Quoted>, FlowError> {
        Ok(None)
    }

    /// Adds a body or a hint to a 402 that offers it, whether or not its challenge is sent.
    fn explain(&self, _draft: &mut Draft<'_>, _is_alone: bool) {}

    /// The headers of its own receipt. `response` is the JSON for `PAYMENT-RESPONSE`, which is
    /// empty until the money has moved.
    fn receipt(&self, _: &PaymentRequest, _: &Claim, _response: &str) -> Vec<Header> {
        Vec::new()
    }

    /// What it adds to an answer with this status and reason.
    fn reword(&self, _status: u16, _reason: &str) -> Option<Rendering> {
        None
    }

    /// A refusal as a page, if its credentials are [ambient](Habits::is_ambient).
    fn show(&self, _: &PaymentRequest, _: &Refusal) -> Option<Rendering> {
        None
    }

    /// Its own refusal for a payer who lacks the funds, in place of a new challenge.
    fn lacks_funds(&self) -> Option<FlowError> {
        None
    }
}

/// How a dialect is to be treated when a 402 is put together.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// Its name in `Accept-Payment`. Without one, it is offered to clients that ask for nothing.
    pub method: Option<PaymentMethod>,
    pub needs_tls: bool,
    /// Its challenge costs a call to a provider, so only a client that asks for it first gets one.
    pub is_on_request: bool,
    /// Its bad credentials are answered with the body that states the terms, and not the error.
    pub repeats_terms: bool,
    /// A settlement, or its refusal, is reported in `PAYMENT-RESPONSE`.
    pub has_payment_response: bool,
    /// Its challenge is the same for any body, unless it comes with a signed quote.
    pub is_for_any_body: bool,
    /// A browser sends its credential with every request to a listing, and not only with the one
    /// that it is for.
    pub is_ambient: bool,
}

/// The quote behind a challenge. A body that lists the methods repeats it.
pub struct Quoted {
    pub claims: Claims,
    /// For a PaymentIntent. It is not kept.
    pub client_secret: Option<String>,
}

/// The registered dialects.
pub struct Dialects {
    /// It also answers requests that have no payment.
    x402: Arc<dyn Dialect>,
    others: Vec<Arc<dyn Dialect>>,
    supplements: Vec<Arc<dyn Supplement>>,
    /// It gives a browser its 402 as a page.
    checkout: Option<Checkout>,
    pub tokens: Arc<QuoteTokens>,
}

impl Dialects {
    /// With only x402.
    pub fn new(tokens: Arc<QuoteTokens>) -> Self {
        Self {
            x402: Arc::new(X402::new(&tokens)),
            others: Vec::new(),
            supplements: Vec::new(),
            checkout: None,
            tokens,
        }
    }

    pub fn add(&mut self, dialect: impl Dialect + 'static) {
        self.others.push(Arc::new(dialect));
    }

    pub fn add_checkout(&mut self, checkout: Checkout) {
        self.add(checkout.clone());
        self.checkout = Some(checkout);
    }

    /// When a 402 has no room for them all, those that were added first stay.
    pub fn supplement(&mut self, supplement: impl Supplement + 'static) {
        self.supplements.push(Arc::new(supplement));
    }

    /// Where a credential came, from the plane's `dialect`, `payment_header` and `payment`.
    pub fn carrier(&self, dialect: rail::Dialect, header: String, text: Option<&str>) -> Carrier {
        if !header.is_empty() {
            return Carrier::Header(header);
        }
        let token = text.filter(|_| dialect == rail::Dialect::PaymentAuth);
        let by_method = token.and_then(farebox_wire::payment_auth::method_of).map(Carrier::Method);
        by_method
            .filter(|carrier| self.detect(carrier).is_some())
            .unwrap_or(Carrier::Named(dialect))
    }

    /// The JSON for `PAYMENT-RESPONSE` if the request's dialect sends that, and its own headers.
    pub fn receipt(&self, request: &PaymentRequest, claim: &Claim) -> (String, Vec<Header>) {
        let dialect = self.of(&request.carrier);
        let mut response = String::new();
        if dialect.habits().has_payment_response {
            response = claim.payment_response();
            self.supplements.iter().for_each(|it| it.add_to_receipt(request, claim, &mut response));
        }
        let headers = dialect.receipt(request, claim, &response);
        (response, headers)
    }

    fn all(&self) -> impl Iterator<Item = &dyn Dialect> {
        [&self.x402].into_iter().chain(&self.others).map(Arc::as_ref)
    }

    pub fn detect(&self, carrier: &Carrier) -> Option<&dyn Dialect> {
        self.all().find(|dialect| dialect.detects(carrier))
    }

    /// The dialect to answer a request in.
    pub fn of(&self, carrier: &Carrier) -> &dyn Dialect {
        self.detect(carrier).unwrap_or(&*self.x402)
    }

    /// Those that can pay a quote, in the listing's order.
    pub fn offered(&self, request: &PaymentRequest, quote: &Quote) -> Vec<&dyn Dialect> {
        let mut offered: Vec<_> =
            self.all().filter(|it| it.rank(request, quote).is_some()).collect();
        offered.sort_by_key(|dialect| dialect.rank(request, quote));
        offered
    }
}

pub fn tls_required() -> FlowError {
    FlowError::refused(421, "tls_required", "a card is taken only over TLS")
}

fn json_body(kind: &str, body: String) -> Rendering {
    Rendering { headers: vec![Header::new("content-type", kind)], body: Some(body) }
}
