//! Backends move money, and decide nothing else. There is one for each network.

mod chain;
mod chain_refund;
mod facilitator;
mod ledger;
mod reasons;
mod stripe;

use std::time::Duration;

use async_trait::async_trait;
use farebox_kit::ApiError;
use farebox_plane::{Principal, Unavailable, Wallet};
use farebox_wire::{
    Usd,
    transfer::Transfer,
    x402::{PaymentPayload, Requirements},
};

pub use self::{chain::ChainBackend, ledger::LedgerBackend};
pub(crate) use self::{
    ledger::BY_TOKEN,
    stripe::{Order, StripeBackend},
};
pub use crate::stop::Stop;
use crate::{claim::Claim, refund::Refund};

/// How long a client's signature stays valid. It allows for a slow clock.
const SIGNATURE_LIFE_SECS: u64 = 300;

/// A new payment that matches our terms.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Offered<'a> {
    pub envelope: &'a PaymentPayload,
    pub transfer: &'a Transfer,
    pub terms: &'a Requirements,
    pub signer: &'a str,
    /// Whether the signer's own key signed. If not, the backend must prove or refuse the signature.
    pub signed_by_key: bool,
    pub caller: Option<&'a Principal>,
}

/// What a backend found out about a payment that it accepts.
#[derive(Default)]
pub struct Verified {
    /// The org that the payment belongs to.
    pub payer: Option<String>,
    /// It is sound, and the payer lacks the funds. It can still redeem an earlier payment.
    pub short: bool,
    /// For [`Claim::evidence`].
    pub evidence: Option<String>,
}

/// What became of an attempt to move money.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Movement {
    Settled {
        tx_hash: Option<String>,
        /// The JSON for `PAYMENT-RESPONSE`, if the backend has its own.
        response: Option<String>,
    },
    /// It did not move, and never will. The reason is one of x402's.
    Refused {
        reason: String,
    },
    /// It did not leave this process, or was turned away unread.
    NotSent,
    InDoubt,
    /// In doubt, and this transaction is said to carry it.
    Pending {
        tx_hash: String,
    },
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The receipt's `settledVia`.
    fn name(&self) -> &'static str;

    /// The CAIP-2 id of the network.
    fn network(&self) -> &str;

    /// The entry of `accepts` that pays `amount` to `payee`, if it can receive here.
    async fn terms(&self, amount: Usd, payee: &Wallet)
    -> Result<Option<Requirements>, Unavailable>;

    /// Checks what only the backend can. It writes nothing.
    async fn verify(&self, offered: Offered<'_>) -> Result<Verified, Stop>;

    /// A last look at the payer's funds, for a backend that `verify` did not ask.
    async fn has_funds(&self, _: &Claim) -> Result<bool, Unavailable> {
        Ok(true)
    }

    /// Moves the money, with the claim's id as the idempotency key. `spent` of the deadline has
    /// gone on verifying.
    async fn settle(&self, claim: &Claim, spent: Duration) -> Movement;

    /// Finds out what became of an earlier `settle`. `wanted` says that the buyer is waiting or has
    /// been served, so that it is right to make it happen.
    async fn inquire(&self, claim: &Claim, wanted: bool) -> Movement;

    /// How many unfinished payments a second it may be asked about. None for no limit.
    fn inquiries_per_second(&self) -> Option<u32> {
        None
    }

    /// Whether a settled payment can still be given back.
    fn can_void(&self) -> bool;

    /// Makes a delivered payment final. It is called only if [`Backend::can_void`].
    async fn confirm(&self, claim: &Claim) -> Result<(), Unavailable>;

    /// Gives a settled payment back. It is called only if [`Backend::can_void`].
    async fn void(&self, claim: &Claim) -> Result<(), Unavailable>;

    /// Says what is wrong with a refund, before it is stored.
    async fn check_refund(&self, _: &Claim, _: &Refund) -> Result<(), ApiError> {
        Err(ApiError::conflict("a payment on this rail cannot be refunded"))
    }

    /// Gives some of a closed payment back, with the refund's id as the idempotency key.
    async fn refund(&self, _: &Claim, _: &Refund) -> Movement {
        Movement::NotSent
    }
}
