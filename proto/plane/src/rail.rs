//! The messages of `x402.proto`, and the rail's trait.

use async_trait::async_trait;

pub use self::settle_reply::Outcome;
use crate::{Absent, Principal, Unavailable};

include!(concat!(env!("OUT_DIR"), "/x402.rs"));

/// The largest body that is kept for an idempotent retry.
pub const MAX_ANSWER_BYTES: usize = 1024 * 1024;

/// The buyer's identity. It travels beside a request, never in it.
#[derive(Clone, Default)]
pub enum Caller {
    #[default]
    Anonymous,
    /// Resolved at the edge.
    Known(Principal),
    /// An API key that the rail has yet to resolve, from a service outside the host.
    Key(String),
}

/// The payment flow.
#[async_trait]
pub trait Rail: Send + Sync {
    /// Quotes, or verifies and settles, one request.
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable>;
    /// Reports how a delivery ended. It is safe to repeat.
    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable>;
}

#[async_trait]
impl Rail for Absent {
    async fn settle(&self, _: Caller, _: SettleRequest) -> Result<Outcome, Unavailable> {
        Err(Self::error("x402"))
    }

    async fn complete(&self, _: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        Err(Self::error("x402"))
    }
}
