//! A request as the flow sees it, whichever dialect it came in.

use std::{borrow::Cow, sync::LazyLock};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use farebox_kit::{ApiError, Context, Principal, identity};
use farebox_plane::{
    ResolveRequest, listing_path,
    rail::{Bill, Caller, Dialect, Http, SettleRequest, Stage},
};
use farebox_wire::{SettlementId, payment_auth, x402::Malformed};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::{
    dialect::{Credential, Proof, card},
    state::Server,
    stop::Stop,
};

const MAX_URL_BYTES: usize = 16 * 1024;
/// The longest URL that a challenge repeats, so that it stays under 8 KiB.
const MAX_QUOTED_URL_BYTES: usize = 1536;
const KEY_BYTES: std::ops::RangeInclusive<usize> = 16..=255;

pub static EMPTY_DIGEST: LazyLock<[u8; 32]> = LazyLock::new(|| Sha256::digest([]).into());

pub struct Ask {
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
    pub dialect: Dialect,
    pub http: Option<Http>,
    pub bill: Option<Bill>,
    pub server: Server,
    pub stage: Stage,
    /// When the request arrived, on the steady clock.
    pub arrived_ms: i64,
    /// Cancelled once the caller has stopped waiting.
    gone: Option<CancellationToken>,
    pub payment: Option<Box<Presented>>,
}

/// A payment, and the request that it was shown with.
pub struct Presented {
    pub credential: Credential,
    /// Absent when the credential can never be a payment.
    proof: Option<Proof>,
    pub fingerprint: [u8; 32],
    /// For a multipart body: the fingerprint with its boundary, as claims in format 2 have it.
    with_boundary: Option<[u8; 32]>,
    /// See [`as_target`].
    pub as_target: [u8; 32],
    pub idempotency_key: Option<[u8; 32]>,
}

impl Ask {
    pub async fn read(
        context: &Context,
        caller: Caller,
        mut request: SettleRequest,
        gone: Option<CancellationToken>,
    ) -> Result<Self, Stop> {
        let arrived_ms = context.clock.steady_ms();
        let principal = match caller {
            Caller::Anonymous => None,
            Caller::Known(principal) => Some(principal),
            Caller::Key(api_key) => {
                let resolved = context.peers.iam.resolve(ResolveRequest { api_key }).await?;
                // A signed-in wallet has no org, and pays as anyone does.
                match resolved.wallet {
                    Some(_) => None,
                    None => Some(resolved.principal.ok_or_else(identity::bad_key)?),
                }
            }
        };
        if request.method.is_empty() {
            request.method = "GET".into();
        }
        if request.url.is_empty() {
            request.url = context.public_url.clone() + &listing_path(&request.resource);
        }
        let (quoted_bytes, dialect) = (quoted_url(&request.url)?.len(), request.dialect());
        if matches!(dialect, Dialect::PaymentAuth | Dialect::StripeIntent)
            && !request.http.as_ref().is_some_and(|http| http.secure)
        {
            return Err(card::needs_tls());
        }
        let payment = request
            .payment
            .as_deref()
            .map(|text| Presented::read(text, &request).map(Box::new))
            .transpose()?;
        let stage = if request.will_complete { request.stage() } else { Stage::Upfront };
        let server = Server {
            reporter: request.will_complete.then_some(request.host_run),
            call: request.call_id,
            key: payment.as_ref().and_then(|payment| payment.idempotency_key),
        };
        Ok(Self {
            principal,
            client: request.client,
            listing: request.resource,
            method: request.method,
            url: request.url,
            quoted_bytes,
            body_digest: request.body_digest,
            content_digest: request.content_digest,
            dialect,
            http: request.http,
            bill: request.bill,
            server,
            stage,
            arrived_ms,
            gone,
            payment,
        })
    }

    /// The payment's id, if it has one.
    pub fn settlement_id(&self) -> Option<SettlementId> {
        Some(self.payment.as_ref()?.proof?.id)
    }

    /// The URL that a challenge names.
    pub fn quoted_url(&self) -> &str {
        &self.url[..self.quoted_bytes]
    }

    /// The host and the path.
    pub fn target(&self) -> &str {
        without_query(self.url.split_once("://").map_or(&self.url, |(_, rest)| rest))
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
        self.gone.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub fn api_key_id(&self) -> Option<&str> {
        self.principal.as_ref().map(|principal| principal.key_id.as_str())
    }
}

impl Presented {
    fn read(text: &str, request: &SettleRequest) -> Result<Self, Stop> {
        let credential = Credential::read(request.dialect(), text)?;
        let identifier = if let Credential::X402(envelope, _) = &credential {
            envelope.identifier()?
        } else {
            None
        };
        let SettleRequest { method, url, body_digest, content_digest, .. } = request;
        let subject = subject(&request.resource, request.bill.as_ref());
        let digest = content_digest.as_ref().unwrap_or(body_digest);
        Ok(Self {
            proof: credential.proof().ok(),
            fingerprint: fingerprint(subject, method, url, digest),
            with_boundary: content_digest
                .as_ref()
                .map(|_| fingerprint(subject, method, url, body_digest)),
            as_target: as_target(subject, method, url, digest),
            idempotency_key: idempotency_key(request.idempotency_key.as_deref(), identifier)?,
            credential,
        })
    }

    /// Whether a stored fingerprint is that of this request.
    pub fn is_for(&self, stored: [u8; 32]) -> bool {
        stored == self.fingerprint || stored == self.as_target || Some(stored) == self.with_boundary
    }

    pub fn proof(&self) -> Result<Proof, Stop> {
        self.proof.map_or_else(|| self.credential.proof(), Ok)
    }
}

pub fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(path, _)| path)
}

fn quoted_url(url: &str) -> Result<&str, Stop> {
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
            Stop::refused(414, "url_too_long", &message)
        })
}

/// Which listing a bill is from changes as debts are paid, and the request is still the same.
fn subject<'a>(listing: &'a str, bill: Option<&'a Bill>) -> &'a str {
    bill.map_or(listing, |bill| &bill.account)
}

fn fingerprint(listing: &str, method: &str, url: &str, body_digest: &[u8]) -> [u8; 32] {
    hash(&[listing.as_bytes(), method.as_bytes(), after_origin(url).as_bytes(), body_digest])
}

/// The fingerprint of a request as the target of a redirect. Each client escapes a `Location` in
/// its own way, so the escapes do not count. The price is looked up again when it arrives.
pub fn as_target(listing: &str, method: &str, url: &str, body_digest: &[u8]) -> [u8; 32] {
    let target = Cow::from(percent_decode_str(after_origin(url).trim_end_matches('?')));
    hash(&[listing.as_bytes(), method.as_bytes(), &target, body_digest, b"target"])
}

/// The origin is left out of a fingerprint, so that a change of `public_url` strands nobody.
fn after_origin(url: &str) -> &str {
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    after_scheme.find(['/', '?']).map_or("", |at| &after_scheme[at..])
}

fn hash(parts: &[&[u8]]) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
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
