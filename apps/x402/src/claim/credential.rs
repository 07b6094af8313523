//! What a dialect, a scheme and a backend hand to each other while a new payment is verified.
//!
//! ```text
//! header ─ Dialect::read ─► Credential ─ Scheme::identify ─► Identity
//!          Dialect::check ─► Echo ─ Scheme::authorize ─► Authorization ─ Backend::verify
//! ```
//!
//! None of these has `Debug`, so that a signature cannot reach a log.

use std::ops::Deref;

use farebox_plane::rail::Dialect;
use farebox_wire::{
    SettlementId, Usd,
    transfer::Transfer,
    x402::{Malformed, PaymentPayload, Requirements},
};
use serde_json::Value;

use super::error::FlowError;

/// Where in a request its credential came.
#[derive(Clone, PartialEq, Eq)]
pub enum Carrier {
    /// In a place that the plane has a name for.
    Named(Dialect),
    /// In this header, which the plane passes on by its name.
    Header(String),
    /// In `Authorization: Payment`, for this method.
    Method(String),
}

/// A credential, read and not yet verified.
pub enum Credential {
    /// It pays an entry of `accepts`, which names its scheme and its network.
    Stated(Box<Envelope>),
    /// Its dialect implies the scheme and the network. The scheme says what `payload` holds,
    /// and an `identifier` in it is the payment's idempotency key.
    Implied { scheme: &'static str, network: &'static str, payload: Value },
}

impl Credential {
    /// The network whose backend would move its money.
    pub fn network(&self) -> &str {
        match self {
            Self::Stated(envelope) => &envelope.accepted.network,
            Self::Implied { network, .. } => network,
        }
    }

    /// A payment of an entry of `accepts`, whichever dialect it came in.
    pub fn stated(payment: PaymentPayload) -> Self {
        Self::Stated(Envelope::new(payment).into())
    }

    /// A member of its payload that is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        match self {
            Self::Stated(envelope) => envelope.payload[name].as_str(),
            Self::Implied { payload, .. } => payload[name].as_str(),
        }
    }
}

/// An x402 payment, with the transfer that it holds if its scheme is one that signs a transfer.
pub struct Envelope {
    payment: PaymentPayload,
    /// Read once, because normalising a signature can cost a recovery.
    transfer: Result<Option<Transfer>, Malformed>,
}

impl Envelope {
    fn new(payment: PaymentPayload) -> Self {
        Self { transfer: Transfer::read(&payment), payment }
    }

    pub fn transfer(&self) -> Result<&Transfer, FlowError> {
        let transfer = self.transfer.as_ref().map_err(Malformed::clone)?;
        transfer.as_ref().ok_or_else(FlowError::unknown_network)
    }
}

impl Deref for Envelope {
    type Target = PaymentPayload;

    fn deref(&self) -> &PaymentPayload {
        &self.payment
    }
}

/// What tells one payment from another.
#[derive(Clone, Copy)]
pub struct Identity {
    pub id: SettlementId,
    /// A hash of something that only its buyer has, since a receipt shows the id to others.
    pub digest: [u8; 32],
}

/// What could be read of a credential. Its errors wait until the listing is known to have a price,
/// so that a free one is served all the same.
pub struct Reading {
    pub credential: Result<Credential, FlowError>,
    pub identity: Result<Identity, FlowError>,
}

/// The part of our own challenge that a credential answers, once its dialect has checked that.
#[derive(Default)]
pub struct Echo<'a> {
    /// Our copy of the entry of `accepts`.
    pub terms: Option<&'a Requirements>,
    /// The challenge's nonce and its expiry, if it is good for one payment only.
    pub challenge: Option<(String, i64)>,
    /// The nonce of the signed quote that the payment spends.
    pub quote: Option<String>,
}

/// What a credential proves, in the same form for every scheme. A claim freezes it.
#[derive(Default)]
pub struct Authorization {
    pub signer: String,
    pub nonce: String,
    pub max_amount: Usd,
    /// The seller may charge less than `max_amount`.
    pub is_maximum: bool,
    pub expires_ms: i64,
    /// The org that the payment belongs to. The backend finds it if the scheme does not.
    pub payer: Option<String>,
    /// What the backend needs in order to move the money.
    pub evidence: Option<String>,
    /// The signer's own key did not sign, so the backend must prove the signature or refuse it.
    pub needs_proof: bool,
    /// It is sure enough to be paid that a listing may serve before settling it.
    pub can_serve_first: bool,
    /// The payer is known to lack the funds. It can still redeem an earlier payment.
    pub lacks_funds: bool,
}
