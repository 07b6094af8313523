//! Backends move money, and decide nothing else. There is one for each network.

mod chain;
mod ledger;
pub mod pace;
mod stripe;

use std::time::Duration;

use async_trait::async_trait;
use farebox_kit::ApiError;
use farebox_plane::{Unavailable, Wallet};
use farebox_wire::Usd;

use self::pace::Pace;
pub use self::{
    chain::ChainBackend,
    ledger::LedgerBackend,
    stripe::{StripeBackend, is_payment_intent},
};
use crate::claim::{
    Claim, credential::Authorization, error::FlowError, quote::Destination, refund::Refund,
    request::NewPayment,
};

/// What a backend can do. The flow asks this, and never which backend it is.
#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// The names of the schemes whose payments it moves.
    pub schemes: &'static [&'static str],
    /// A settled payment is held until it is delivered, and can be given back until then.
    pub can_void: bool,
    /// It can pay a fee and splits out of the price.
    pub can_split: bool,
    /// Its money is in the rail's own store, and moves in the write that says so. So it is quick,
    /// it leaves no doubt, and callers with an API key are offered it first.
    pub is_local: bool,
    /// A smaller charge on a maximum, other than none, is raised to this.
    pub min_charge: Usd,
    /// How many unfinished payments a second it may be asked about. None for no limit.
    pub inquiries_per_second: Option<u32>,
}

/// What became of an attempt to move money.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MoneyOutcome {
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

/// What moves money on one network.
#[async_trait]
pub trait Backend: Send + Sync {
    /// The receipt's `settledVia`.
    fn name(&self) -> &'static str;

    /// The CAIP-2 id of the network.
    fn network(&self) -> &str;

    fn abilities(&self) -> Abilities;

    /// Where `payee` is paid on this network, for schemes that state terms. None if it cannot be.
    async fn destination(
        &self,
        _payee: &Wallet,
        _is_maximum: bool,
    ) -> Result<Option<Destination>, Unavailable> {
        Ok(None)
    }

    /// Checks what only the backend can, and adds what it finds to `found`. It writes nothing.
    async fn verify(
        &self,
        payment: &NewPayment<'_>,
        found: &mut Authorization,
    ) -> Result<(), FlowError>;

    /// A last look at the payer's funds, for a backend that `verify` did not ask. If the payment
    /// `serves_first`, nothing else checks them before the handler runs.
    async fn has_funds(&self, _: &Claim, _serves_first: bool) -> Result<bool, Unavailable> {
        Ok(true)
    }

    /// Moves the money, with the claim's id as the idempotency key. `spent` of the deadline has
    /// gone on verifying.
    async fn settle(&self, claim: &Claim, spent: Duration) -> MoneyOutcome;

    /// Finds out what became of an earlier `settle`. If `wanted`, the buyer is waiting or has been
    /// served, and the backend may send the payment again.
    async fn inquire(&self, claim: &Claim, wanted: bool) -> MoneyOutcome;

    /// Holds what an operator says of a payment in doubt against the backend's own records: that it
    /// was paid in `tx_hash` or, with none, that it never was. True if they prove it, and false if
    /// they cannot tell.
    async fn check_finding(&self, _: &Claim, _tx_hash: Option<&str>) -> Result<bool, ApiError> {
        Ok(false)
    }

    /// Gives a settled payment back. It is called only with [`Abilities::can_void`], and never
    /// with [`Abilities::is_local`].
    async fn void(&self, _: &Claim) -> Result<(), Unavailable> {
        Err(Unavailable::new(self.name(), "its payments cannot be voided"))
    }

    /// Work of its own, which each pass of reconcile runs.
    async fn tidy(&self, _: &Pace) -> Result<(), Unavailable> {
        Ok(())
    }

    /// Says what is wrong with a refund, before it is stored.
    async fn check_refund(&self, _: &Claim, _: &Refund) -> Result<(), ApiError> {
        Err(ApiError::conflict("a payment on this rail cannot be refunded"))
    }

    /// Gives some of a closed payment back, with the refund's id as the idempotency key.
    async fn refund(&self, _: &Claim, _: &Refund) -> MoneyOutcome {
        MoneyOutcome::NotSent
    }
}
