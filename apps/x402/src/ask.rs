//! A request as the flow sees it, whichever dialect it came in.

use farebox_kit::{ApiError, Context, Principal, identity};
use farebox_plane::{
    ResolveRequest, listing_path,
    rail::{Caller, SettleRequest, Stage},
};
use farebox_wire::{
    SettlementId,
    transfer::Transfer,
    x402::{self, Malformed, PaymentPayload, Reason},
};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use crate::{state::Server, stop::Stop};

const MAX_URL_BYTES: usize = 16 * 1024;
/// The longest URL that a challenge repeats, so that it stays under 8 KiB.
const MAX_QUOTED_URL_BYTES: usize = 1536;
const KEY_BYTES: std::ops::RangeInclusive<usize> = 16..=255;

pub struct Ask {
    pub principal: Option<Principal>,
    /// The buyer's network address, if the caller knows it.
    pub client: String,
    pub listing: String,
    pub method: String,
    /// The URL that a challenge names.
    pub url: String,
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
    pub envelope: PaymentPayload,
    /// Absent when the scheme or the network is of a kind that the rail cannot read.
    pub proof: Option<Proof>,
    pub fingerprint: [u8; 32],
    pub idempotency_key: Option<[u8; 32]>,
}

/// A signed transfer, read but not yet verified.
pub struct Proof {
    pub id: SettlementId,
    pub digest: [u8; 32],
    pub transfer: Transfer,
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
                Some(resolved.principal.ok_or_else(identity::bad_key)?)
            }
        };
        if request.method.is_empty() {
            request.method = "GET".into();
        }
        if request.url.is_empty() {
            request.url = context.public_url.clone() + &listing_path(&request.resource);
        }
        let url = quoted_url(&request.url)?.to_owned();
        let payment = request
            .payment
            .as_deref()
            .map(|header| Presented::read(header, &request).map(Box::new))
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
            url,
            server,
            stage,
            arrived_ms,
            gone,
            payment,
        })
    }

    /// The payment's id, if it has one.
    pub fn settlement_id(&self) -> Option<SettlementId> {
        Some(self.payment.as_ref()?.proof.as_ref()?.id)
    }

    pub fn is_abandoned(&self) -> bool {
        self.gone.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub fn api_key_id(&self) -> Option<&str> {
        self.principal.as_ref().map(|principal| principal.key_id.as_str())
    }
}

impl Presented {
    fn read(header: &str, request: &SettleRequest) -> Result<Self, Malformed> {
        let envelope = PaymentPayload::from_json(&x402::decode_header(header.as_bytes())?)?;
        let transfer = Transfer::read(&envelope)?;
        Ok(Self {
            proof: transfer.map(|transfer| Proof {
                id: transfer.settlement_id(),
                digest: transfer.digest(),
                transfer,
            }),
            fingerprint: fingerprint(request),
            idempotency_key: idempotency_key(
                request.idempotency_key.as_deref(),
                envelope.identifier()?,
            )?,
            envelope,
        })
    }

    pub fn proof(&self) -> Result<&Proof, Stop> {
        self.proof.as_ref().ok_or_else(|| match self.envelope.accepted.scheme.as_str() {
            x402::EXACT => Stop::invalid(Reason::InvalidNetwork, "this network is not offered"),
            _ => Stop::invalid(Reason::InvalidScheme, "only the exact scheme is offered"),
        })
    }
}

/// The id of the payment in a `PAYMENT-SIGNATURE` value.
pub fn settlement_id_in(header: &str) -> Option<SettlementId> {
    Some(Presented::read(header, &SettleRequest::default()).ok()?.proof?.id)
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

/// The origin is left out, so that a change of `public_url` strands nobody.
fn fingerprint(request: &SettleRequest) -> [u8; 32] {
    let after_scheme = request.url.split_once("://").map_or(request.url.as_str(), |(_, rest)| rest);
    let target = after_scheme.find(['/', '?']).map_or("", |at| &after_scheme[at..]);
    let mut hash = Sha256::new();
    for part in [
        request.resource.as_bytes(),
        request.method.as_bytes(),
        target.as_bytes(),
        &request.body_digest,
    ] {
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
