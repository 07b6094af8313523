//! What the rail and the facilitator both ask of a chain: is it the right one, and what became of
//! a payment. It also holds the client for someone else's facilitator.
//! It calls the kit, and no app.
//!
//! All of it is internal to Farebox.

pub mod abi;
mod cdp;
pub mod evm;
pub mod facilitator;
pub mod http;
pub mod permit;
mod refund;
mod rpc;
mod search;
pub mod solana;

use std::time::Duration;

use farebox_kit::{StartError, config::ChainConfig};
use farebox_wire::{networks::Family, transfer::Transfer};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

pub use self::{
    refund::Moved,
    rpc::{Rpc, RpcError},
};

/// The `errorReason` for an authorization that something else has used up.
pub const NONCE_USED: &str = "invalid_exact_evm_nonce_already_used";
const START_CHECK_LIMIT: Duration = Duration::from_secs(5);

/// When a payment was seen to be unspent. Only a later transfer can be that payment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sighting {
    /// The newest block or slot.
    pub height: u64,
    pub wall_ms: i64,
}

/// What a chain says of a payment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Paid {
        transaction: String,
    },
    /// Not on the chain, and it could still get there.
    Unspent,
    /// On the chain, and not yet deep enough.
    Unconfirmed,
    /// It did not pay, and never will. The reason is one of x402's.
    Dead {
        reason: &'static str,
    },
}

/// A node of one network.
pub struct Chain {
    pub config: ChainConfig,
    rpc: Rpc,
    checked: OnceCell<()>,
    searches: search::Searches,
}

impl Chain {
    /// None if the network has no RPC. A node of another chain, or with another token, is an
    /// error. One that does not answer is checked before its first use.
    pub async fn connect(config: &ChainConfig) -> Result<Option<Self>, StartError> {
        let Some(url) = &config.rpc else { return Ok(None) };
        let named = |problem: String| format!("the RPC of {}: {problem}", config.id);
        let url =
            url.read().and_then(|url| farebox_kit::outbound::http_url(&url)).map_err(named)?;
        let chain = Self {
            config: config.clone(),
            rpc: Rpc::new(url)?,
            checked: OnceCell::new(),
            searches: Default::default(),
        };
        match tokio::time::timeout(START_CHECK_LIMIT, chain.rpc())
            .await
            .map(|checked| checked.err())
        {
            Ok(None) => {}
            Ok(Some(RpcError::Mismatch(problem))) => return Err(named(problem).into()),
            _ => tracing::warn!(
                network = config.id,
                "the RPC does not answer; its payments are 503 until it does"
            ),
        }
        Ok(Some(chain))
    }

    /// The node, once it has proved to be of this chain and to have this token.
    pub async fn rpc(&self) -> Result<&Rpc, RpcError> {
        let check = async || match self.config.family {
            Family::Solana => solana::check(&self.rpc, &self.config).await,
            _ => evm::check(&self.rpc, &self.config).await,
        };
        self.checked.get_or_try_init(check).await.map(|()| &self.rpc)
    }

    /// None if the payment is spent already.
    pub async fn sight(
        &self,
        transfer: &Transfer,
        wall_ms: i64,
    ) -> Result<Option<Sighting>, RpcError> {
        let height = match transfer {
            Transfer::Solana(_) => Some(self.rpc().await?.slot().await?),
            _ => self.unspent_at(transfer).await?,
        };
        Ok(height.map(|height| Sighting { height, wall_ms }))
    }

    /// `hint` is the transaction that a facilitator names, if any.
    pub async fn fate(
        &self,
        transfer: &Transfer,
        seen: Sighting,
        hint: Option<&str>,
        wall_ms: i64,
    ) -> Result<Fate, RpcError> {
        match transfer {
            Transfer::Solana(payment) => self.solana_fate(payment, seen, hint, wall_ms).await,
            _ => match self.named_fate(transfer, hint).await {
                Some(fate) => Ok(fate),
                None => self.evm_fate(transfer, seen.height, "latest".into()).await,
            },
        }
    }
}
