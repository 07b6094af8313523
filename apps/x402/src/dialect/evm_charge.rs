//! Payment authentication's `evm`/`charge`: x402's terms in `WWW-Authenticate`, and the same
//! authorization in `Authorization: Payment`.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_kit::Clock;
use farebox_plane::rail::{Header, Rendering};
use farebox_wire::{
    accept_payment::{self, PaymentMethod},
    payment_auth::{PAYMENT_RECEIPT, PROBLEM_JSON, Problem, evm},
    transfer::Transfer,
    x402::Requirements,
};
use sha2::{Digest, Sha256};

use super::{
    Dialect, Draft, Habits, QuoteTokens, Supplement, draft::head_bytes, json_body, keys::Live,
};
use crate::claim::{
    Claim,
    credential::{Carrier, Credential, Echo},
    error::FlowError,
    quote::Quote,
    request::PaymentRequest,
};

/// How the `User-Agent` of a JavaScript runtime starts.
const RUNTIMES: [&str; 5] = ["node", "undici", "Bun/", "Deno/", "Mozilla/"];

#[derive(Clone)]
pub struct EvmCharge {
    pub tokens: Arc<QuoteTokens>,
    pub clock: Clock,
}

/// The host that was asked, without its port.
fn realm(request: &PaymentRequest) -> &str {
    let authority = request.target().split('/').next().unwrap_or_default();
    authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(authority, |(host, _)| host)
}

/// Whether this is `mppx`, as far as its headers tell. It takes the first of these challenges even
/// if its wallet cannot pay that one, and then fails. Among x402's terms it chooses well.
fn prefers_x402(request: &PaymentRequest) -> bool {
    let is_runtime = |agent: String| RUNTIMES.iter().any(|name| agent.starts_with(name));
    request.field("sec-fetch-mode").is_some() || request.field("user-agent").is_some_and(is_runtime)
}

/// What the nonce of a challenge ends in. Where quotes are signed it is one, for this request only.
fn nonce_ending(request: &PaymentRequest, quote: &Quote) -> String {
    if quote.signed { request.route() } else { String::new() }
}

#[async_trait]
impl Dialect for EvmCharge {
    fn habits(&self) -> Habits {
        Habits { has_payment_response: true, ..Habits::default() }
    }

    fn detects(&self, carrier: &Carrier) -> bool {
        matches!(carrier, Carrier::Method(method) if method == evm::METHOD)
    }

    fn read(&self, _: &Carrier, text: &str) -> Result<Credential, FlowError> {
        Ok(Credential::stated(evm::Credential::parse(text)?.payment))
    }

    async fn check<'a>(
        &self,
        request: &PaymentRequest,
        quote: &'a Quote,
        credential: &Credential,
    ) -> Result<Echo<'a>, FlowError> {
        let (challenge, keys) =
            (evm::Credential::parse(request.payment_text())?.challenge, &self.tokens.keys);
        let live = keys.live().await?;
        challenge.check(
            live.all.iter().map(|key| &key.binding),
            realm(request),
            self.clock.wall_ms() / 1000,
        )?;
        let current =
            quote.accepts.requests.iter().position(|it| it.as_ref() == Some(&challenge.request));
        let terms = &quote.accepts.terms[current.ok_or(Problem::InvalidChallenge)?];

        let Credential::Stated(envelope) = credential else {
            return Err(FlowError::unknown_scheme());
        };
        let nonces = evm::authorization_nonces(&challenge);
        if !matches!(envelope.transfer()?, Transfer::Evm(signed) if nonces.contains(&signed.authorization.nonce))
        {
            return Err(Problem::VerificationFailed.into());
        }
        if !quote.signed {
            let spends = self.tokens.check_beside(request, quote, PaymentMethod::X402).await?;
            return Ok(Echo { terms: Some(terms), quote: spends, challenge: None });
        }
        let nonce = evm::nonce_of(&challenge)
            .filter(|nonce| nonce.ends_with(&nonce_ending(request, quote)));
        let nonce = nonce.ok_or(Problem::InvalidChallenge)?;
        match keys.store.is_spent(Sha256::digest(&nonce).into()).await? {
            true => Err(Problem::InvalidChallenge.into()),
            false => Ok(Echo { terms: Some(terms), quote: Some(nonce), challenge: None }),
        }
    }

    fn receipt(&self, request: &PaymentRequest, claim: &Claim, _: &str) -> Vec<Header> {
        let credential = evm::Credential::parse(request.payment_text()).ok();
        let receipt = credential.zip(claim.progress.settled_ms).map(|(credential, settled_ms)| {
            evm::receipt(
                &credential.challenge,
                &claim.network,
                &claim.transaction(),
                settled_ms / 1000,
            )
        });
        receipt.map(|receipt| Header::new(PAYMENT_RECEIPT, receipt)).into_iter().collect()
    }

    /// Any other reason keeps the usual body, which says more.
    fn reword(&self, status: u16, reason: &str) -> Option<Rendering> {
        Problem::of_code(reason).map(|problem| json_body(PROBLEM_JSON, problem.document(status)))
    }
}

impl Supplement for EvmCharge {
    fn add_to_challenge(&self, draft: &mut Draft<'_>, keys: &Live) {
        let Draft { request, quote, is_listed, .. } = *draft;
        let names_it = |asked: String| {
            accept_payment::parse(&asked)
                .iter()
                .any(|it| it.slashed && ["evm", "*"].contains(&&*it.method))
        };
        let is_asked = is_listed && request.field("accept-payment").is_some_and(names_it);
        if request.http.is_none() || is_listed && (!is_asked || prefers_x402(request)) {
            return;
        }
        let nonce =
            URL_SAFE_NO_PAD.encode(rand::random::<[u8; 12]>()) + &nonce_ending(request, quote);
        let (key, realm, now_secs) =
            (&keys.signing().binding, realm(request), self.clock.wall_ms() / 1000);
        let header = |(terms, asks): (&Requirements, &Option<String>)| {
            let expires_secs = now_secs + terms.max_timeout_seconds as i64;
            let challenge = evm::challenge(key, realm, asks.as_ref()?, expires_secs, &nonce)?;
            Some(Header::new("www-authenticate", challenge))
        };
        for header in quote.accepts.terms.iter().zip(&quote.accepts.requests).filter_map(header) {
            // A client that asked for these has more need of them than of x402's terms.
            if is_asked && head_bytes(&header) > draft.room() {
                draft.payment_required.clear();
            }
            if head_bytes(&header) <= draft.room() {
                draft.headers.push(header);
            }
        }
    }
}
