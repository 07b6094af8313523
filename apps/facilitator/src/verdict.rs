//! What became of a payment that the facilitator was asked about.

use farebox_chain::RpcError;
use farebox_kit::db::StoreError;
use farebox_plane::Unavailable;
use farebox_wire::{
    transfer::Broken,
    x402::{Reason, SETTLEMENT_PENDING},
};

/// The transaction that paid, or why none did.
pub type Verdict = Result<String, Refusal>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    /// The reason is one of x402's. The transaction is empty if none was sent.
    #[error("{reason}")]
    Invalid { reason: String, transaction: String },
    /// Nothing was decided, and nothing new was sent. The cause is for the log.
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub fn invalid(reason: &str) -> Self {
        Self::Invalid { reason: reason.into(), transaction: String::new() }
    }

    /// It is in a transaction that someone else is following.
    pub fn pending() -> Self {
        Self::invalid(SETTLEMENT_PENDING)
    }

    pub fn duplicate() -> Self {
        Self::invalid("duplicate_settlement")
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self::invalid(reason.as_str())
    }
}

impl From<Broken> for Refusal {
    fn from(broken: Broken) -> Self {
        Self::invalid(broken.reason)
    }
}

macro_rules! unavailable {
    ($($error:ty),*) => {$(
        impl From<$error> for Refusal {
            fn from(error: $error) -> Self {
                Self::Unavailable(error.to_string())
            }
        }
    )*};
}
unavailable!(RpcError, StoreError, Unavailable);
