//! The plane: the services that apps call each other with, generated from `proto/`.
//!
//! Each service is a trait with one implementation, in the app that owns it. In one process it is
//! called directly; across processes, [`Remote`] implements the same trait over gRPC. Messages gain
//! fields over time, so build them with `..Default::default()`.

#![warn(missing_docs)]

#[expect(
    missing_docs,
    reason = "only our own apps call these, and `peers.proto` explains each call"
)]
mod peers;
pub mod rail;
mod remote;
pub mod serve;
pub mod trace;

use std::{fmt, sync::Arc};

pub use self::{peers::*, rail::Rail, remote::Remote};

/// A peer did not answer. A write may or may not have happened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{app} is unavailable: {cause}")]
pub struct Unavailable {
    /// The app that was called.
    pub app: &'static str,
    /// For the operator's log, not for buyers.
    pub cause: String,
}

impl Unavailable {
    /// Says that `app` did not answer, and why.
    pub fn new(app: &'static str, cause: impl fmt::Display) -> Self {
        Self { app, cause: cause.to_string() }
    }
}

/// Stands in for an app that is not running, and fails every call.
#[derive(Clone, Copy, Debug)]
pub struct Absent;

impl Absent {
    fn error(app: &'static str) -> Unavailable {
        Unavailable::new(app, "it is not running")
    }
}

/// A handle on every service. Each is [`Absent`] until the host supplies it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Peers {
    /// Orgs and their API keys.
    pub iam: Arc<dyn Iam>,
    /// The addresses that orgs receive at and pay from.
    pub wallets: Arc<dyn Wallets>,
    /// Listings and their prices.
    pub marketplace: Arc<dyn Marketplace>,
    /// The built-in ledger.
    pub ledger: Arc<dyn Ledger>,
    /// Farebox's own facilitator.
    pub facilitator: Arc<dyn Facilitator>,
    /// The payment flow.
    pub rail: Arc<dyn Rail>,
}

impl Default for Peers {
    fn default() -> Self {
        let absent = Arc::new(Absent);
        Self {
            iam: absent.clone(),
            wallets: absent.clone(),
            marketplace: absent.clone(),
            ledger: absent.clone(),
            facilitator: absent.clone(),
            rail: absent,
        }
    }
}

/// The path below which the gateway serves a listing.
pub fn listing_path(listing: &str) -> String {
    format!("/r/{listing}")
}

/// The path of the MCP endpoint.
pub const MCP_PATH: &str = "/v1/mcp";

/// The resource that a challenge for a tool names.
pub fn tool_url(name: &str) -> String {
    format!("mcp://tool/{name}")
}

/// Gives messages that hold a secret a `Debug` that shows only their name.
macro_rules! redacted {
    ($($message:ty),*) => {$(
        impl fmt::Debug for $message {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}
redacted!(
    rail::SettleRequest,
    rail::Unheard,
    rail::Rendering,
    rail::Http,
    ResolveRequest,
    OpenSessionRequest,
    SecretHeader,
    FacilitatorCall
);
