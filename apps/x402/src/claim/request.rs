//! A request as the flow sees it, whichever dialect it came in.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_kit::{ApiError, Principal};
use farebox_plane::{
    listing_path,
    rail::{Bill, Http, SettleRequest, Stage, TOOL_CALL},
    tool_url,
};
use farebox_wire::{
    SettlementId, payment_auth,
    x402::{Malformed, Requirements},
};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use super::{
    Claim,
    credential::{Carrier, Credential, Echo, Envelope, Identity, Reading},
    error::FlowError,
    fingerprint::{EMPTY_DIGEST, as_target, fingerprint, subject},
    quote::Quote,
    state::LeaseHolder,
};

const MAX_URL_BYTES: usize = 16 * 1024;
/// The longest URL that a challenge repeats, so that it stays under 8 KiB.
const MAX_QUOTED_URL_BYTES: usize = 1536;
const KEY_BYTES: std::ops::RangeInclusive<usize> = 16..=255;

/// A request for something that may have a price, with or without a payment.
pub struct PaymentRequest {
    pub principal: Option<Principal>,
    /// The buyer's network address, if the caller knows it.
    pub client: String,
    pub listing: String,
    pub method: String,
    pub url: String,
    /// How much of it a challenge repeats.
    quoted_bytes: usize,
    body_digest: Vec<u8>,
    /// The same without a multipart boundary.
    content_digest: Option<Vec<u8>>,
    /// The digests are made up, since the body has yet to be read.
    pub is_body_unread: bool,
    pub carrier: Carrier,
    pub http: Option<Http>,
    pub bill: Option<Bill>,
    /// The most that it can cost, if its caller has worked that out.
    pub max_micros: Option<u64>,
    /// What the seller charges of a maximum, as they wrote it.
    pub charge: Option<String>,
    /// The caller, who will serve it.
    pub holder: LeaseHolder,
    pub stage: Stage,
    /// When the request arrived, on the steady clock.
    pub arrived_ms: i64,
    /// Cancelled once the caller has stopped waiting.
    pub caller_gone: Option<CancellationToken>,
    pub payment: Option<Box<PresentedPayment>>,
}

/// A payment, and the request that it was shown with.
pub struct PresentedPayment {
    /// The credential as it was sent.
    text: String,
    reading: Reading,
    pub fingerprint: [u8; 32],
    /// For a multipart body: the fingerprint with its boundary, as claims in format 2 have it.
    with_boundary: Option<[u8; 32]>,
    /// See [`as_target`].
    pub as_target: [u8; 32],
    pub idempotency_key: Option<[u8; 32]>,
}

/// Whether a URL is that of a tool, or is below `/r/`. Only Farebox itself serves those.
pub fn is_on_marketplace(public_url: &str, url: &str) -> bool {
    url.strip_prefix(public_url).is_some_and(|path| path.starts_with(&listing_path("")))
        || url.starts_with(&tool_url(""))
}

impl PaymentRequest {
    /// It has no payment until [`Self::present`] gives it one.
    pub fn new(
        call: SettleRequest,
        carrier: Carrier,
        principal: Option<Principal>,
        arrived_ms: i64,
    ) -> Result<Self, FlowError> {
        Ok(Self {
            quoted_bytes: quoted_url(&call.url)?.len(),
            stage: if call.will_complete { call.stage() } else { Stage::Upfront },
            holder: LeaseHolder {
                reporter: call.will_complete.then_some(call.host_run),
                call: call.call_id,
                key: None,
            },
            principal,
            client: call.client,
            listing: call.resource,
            method: call.method,
            url: call.url,
            body_digest: call.body_digest,
            content_digest: call.content_digest,
            is_body_unread: call.body_unread,
            carrier,
            http: call.http,
            bill: call.bill,
            max_micros: call.max_micros,
            charge: call.charge,
            arrived_ms,
            caller_gone: None,
            payment: None,
        })
    }

    /// Adds the payment that came with it. `key` is the value of its `Idempotency-Key`.
    pub fn present(
        &mut self,
        text: String,
        reading: Reading,
        key: Option<&str>,
    ) -> Result<(), FlowError> {
        if self.is_body_unread {
            return Err(FlowError::refused(
                400,
                "invalid_request",
                "a payment needs its body's digest",
            ));
        }
        let identifier = match &reading.credential {
            Ok(Credential::Stated(envelope)) => envelope.identifier()?,
            Ok(implied) => implied.text("identifier"),
            Err(_) => None,
        };
        self.holder.key = idempotency_key(key, identifier)?;
        let Self { method, url, body_digest, content_digest, .. } = &*self;
        let subject = subject(&self.listing, self.bill.as_ref());
        let digest = content_digest.as_ref().unwrap_or(body_digest);
        self.payment = Some(Box::new(PresentedPayment {
            fingerprint: fingerprint(subject, method, url, digest),
            with_boundary: content_digest
                .as_ref()
                .map(|_| fingerprint(subject, method, url, body_digest)),
            as_target: as_target(subject, method, url, digest),
            idempotency_key: self.holder.key,
            text,
            reading,
        }));
        Ok(())
    }

    /// The credential as it was sent, or nothing.
    pub fn payment_text(&self) -> &str {
        self.payment.as_ref().map_or("", |payment| &payment.text)
    }

    /// The URL that a challenge names.
    pub fn quoted_url(&self) -> &str {
        &self.url[..self.quoted_bytes]
    }

    /// The host and the path.
    pub fn target(&self) -> &str {
        without_query(self.url.split_once("://").map_or(&self.url, |(_, rest)| rest))
    }

    /// Whether it is a call to an MCP tool, whose challenge travels in a body.
    pub fn is_for_tool(&self) -> bool {
        self.method == TOOL_CALL
    }

    /// The request's fingerprint, as a quote holds it.
    pub fn route(&self) -> String {
        URL_SAFE_NO_PAD.encode(fingerprint(
            subject(&self.listing, self.bill.as_ref()),
            &self.method,
            &self.url,
            self.content_digest.as_ref().unwrap_or(&self.body_digest),
        ))
    }

    /// The RFC 9530 digest of its body, if it has one.
    pub fn digest(&self) -> Option<String> {
        self.has_body().then(|| payment_auth::digest(&self.body_digest))
    }

    pub fn has_body(&self) -> bool {
        !self.body_digest.is_empty() && self.body_digest[..] != *EMPTY_DIGEST
    }

    pub fn field(&self, name: &str) -> Option<String> {
        self.http.as_ref()?.field(name)
    }

    pub fn is_secure(&self) -> bool {
        self.http.as_ref().is_some_and(|http| http.secure)
    }

    pub fn is_abandoned(&self) -> bool {
        self.caller_gone.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub fn api_key_id(&self) -> Option<&str> {
        self.principal.as_ref().map(|principal| principal.key_id.as_str())
    }
}

impl PresentedPayment {
    pub fn credential(&self) -> Result<&Credential, FlowError> {
        self.reading.credential.as_ref().map_err(FlowError::clone)
    }

    pub fn identity(&self) -> Result<Identity, FlowError> {
        self.reading.identity.clone()
    }

    /// Whether a claim's answer redirects to this request.
    pub fn follows(&self, claim: &Claim) -> bool {
        claim.progress.served.leads_to(self.as_target)
    }

    /// Whether a stored fingerprint is that of this request.
    pub fn is_for(&self, stored: [u8; 32]) -> bool {
        stored == self.fingerprint || stored == self.as_target || Some(stored) == self.with_boundary
    }
}

pub fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(path, _)| path)
}

fn quoted_url(url: &str) -> Result<&str, FlowError> {
    // JSON spends two bytes on each of these.
    let escapes = |url: &str| url.bytes().filter(|byte| matches!(byte, b'"' | b'\\')).count();
    let fits = |url: &&str| url.len() + escapes(url) <= MAX_QUOTED_URL_BYTES;
    if url.contains(char::is_control) {
        return Err(ApiError::invalid("the URL holds a control character").into());
    }
    [url, without_query(url)]
        .into_iter()
        .find(fits)
        .filter(|_| url.len() <= MAX_URL_BYTES)
        .ok_or_else(|| {
            let message = format!(
                "the limit is {MAX_URL_BYTES} bytes, and {MAX_QUOTED_URL_BYTES} without the query"
            );
            FlowError::refused(414, "url_too_long", &message)
        })
}

fn idempotency_key(
    header: Option<&str>,
    identifier: Option<&str>,
) -> Result<Option<[u8; 32]>, Malformed> {
    // The IETF draft quotes the header's value; most clients do not.
    let header = header.map(|key| key.trim().trim_matches('"'));
    if header.is_some_and(|key| !KEY_BYTES.contains(&key.len())) {
        return Err(Malformed::payload("Idempotency-Key must be 16 to 255 characters"));
    }
    if header.zip(identifier).is_some_and(|(header, identifier)| header != identifier) {
        return Err(Malformed::payload(
            "Idempotency-Key and the payment-identifier id differ; send one",
        ));
    }
    Ok(header.or(identifier).map(|key| Sha256::digest(key).into()))
}

/// A payment that has no claim yet, and that answers our challenge.
pub struct NewPayment<'a> {
    pub request: &'a PaymentRequest,
    pub quote: &'a Quote,
    pub credential: &'a Credential,
    pub id: SettlementId,
    pub echo: Echo<'a>,
}

impl NewPayment<'_> {
    /// Its envelope and our terms, for a scheme that has an entry in `accepts`.
    pub fn stated(&self) -> Result<(&Envelope, &Requirements), FlowError> {
        match (self.credential, self.echo.terms) {
            (Credential::Stated(envelope), Some(terms)) => Ok((envelope, terms)),
            _ => Err(FlowError::unknown_scheme()),
        }
    }
}
