//! Backends move money, and decide nothing else. There is one for each network.

mod ledger;

use async_trait::async_trait;
use farebox_plane::{Principal, Unavailable, Wallet};
use farebox_wire::{Usd, x402::Requirements};

pub use self::ledger::LedgerBackend;
use crate::claim::Claim;
pub use crate::stop::Stop;

/// What became of an attempt to move money.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Movement {
    Settled {
        tx_hash: Option<String>,
    },
    /// It did not move, and never will. The reason is one of x402's.
    Refused {
        reason: String,
    },
    /// It certainly did not leave this process.
    NotSent,
    InDoubt,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// The receipt's `settledVia`.
    fn name(&self) -> &'static str;

    /// The CAIP-2 id of the network.
    fn network(&self) -> &str;

    /// The entry of `accepts` that pays `amount` to `payee`.
    async fn terms(&self, amount: Usd, payee: &Wallet) -> Result<Requirements, Unavailable>;

    /// The org that a payment by `signer` belongs to.
    async fn payer(&self, signer: &str, caller: Option<&Principal>)
    -> Result<Option<String>, Stop>;

    async fn has_funds(&self, claim: &Claim) -> Result<bool, Unavailable>;

    /// Moves the money, with the claim's id as the idempotency key.
    async fn settle(&self, claim: &Claim) -> Movement;

    /// Finds out what became of an earlier `settle`.
    async fn inquire(&self, claim: &Claim) -> Movement;

    /// Whether a settled payment can still be given back.
    fn can_void(&self) -> bool;

    /// Makes a delivered payment final.
    async fn confirm(&self, claim: &Claim) -> Result<(), Unavailable>;

    /// Gives a settled payment back. It is called only if [`Backend::can_void`].
    async fn void(&self, claim: &Claim) -> Result<(), Unavailable>;
}
