//! What a credential proves. A scheme states terms, gives a payment its id, and turns its credential
//! into an [`Authorization`]. It writes nothing and moves no money.

mod card;
mod crawler;
mod exact;
mod key;
mod pass;
mod sealed;
mod signed;
mod upto;

use async_trait::async_trait;
use farebox_wire::{Usd, x402::Requirements};

pub use self::{
    card::Card,
    crawler::CrawlerProof,
    exact::Exact,
    key::AutoPay,
    pass::PassProof,
    sealed::{ByVoucher, PassCookie},
    upto::Upto,
};
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    quote::{Destination, Quote},
    request::{NewPayment, PaymentRequest},
};

/// One kind of proof of payment.
#[async_trait]
pub trait Scheme: Send + Sync {
    /// The name by which credentials and backends know it.
    fn name(&self) -> &'static str;

    /// Whether a credential is of this scheme. A scheme that states terms must override this, to
    /// take [`Credential::Stated`]. Otherwise a client could name any scheme in an x402 payment.
    fn takes(&self, credential: &Credential) -> bool {
        matches!(credential, Credential::Implied { scheme, .. } if *scheme == self.name())
    }

    /// Whether the amount of its terms is a maximum.
    fn states_maximums(&self) -> bool {
        false
    }

    /// Whether its credentials only prove who the caller is. No backend is asked about those.
    fn only_identifies(&self) -> bool {
        false
    }

    /// Its entry of `accepts` for one network, if it has one. The flow keeps the answer, so it must
    /// follow from the arguments alone.
    fn terms(&self, _network: &str, _amount: Usd, _to: &Destination) -> Option<Requirements> {
        None
    }

    /// Whether a caller with an API key and no credential may pay `quote` by this scheme.
    async fn needs_no_credential(&self, _: &PaymentRequest, _: &Quote) -> Result<bool, FlowError> {
        Ok(false)
    }

    /// Which payment a credential is. It comes before any check, so that a known payment can be
    /// resumed after its price has changed or it has expired.
    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError>;

    /// Checks that a new payment is genuine, current and for the price.
    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError>;
}
