//! What each family of chain must provide, and what it is given.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_chain::{Chain, RpcError};
use farebox_kit::{Context, StartError, config::Relayer, db::StoreError};
use farebox_plane::Unavailable;
use farebox_wire::{
    SettlementId,
    transfer::{Broken, Transfer},
    x402::{Reason, Requirements},
};
use serde::de::DeserializeOwned;

use crate::store::{Change, Payment, Store};

/// A payment that ends sooner could expire on its way into a block.
const MIN_LIFE_SECS: u64 = 6;

/// The transaction that paid, or why none did.
pub type Verdict = Result<String, Refusal>;

#[derive(Clone, Debug)]
pub enum Refusal {
    /// The reason is one of x402's. The transaction is empty if none was sent.
    Invalid { reason: String, transaction: String },
    /// Nothing was decided, and nothing new was sent. The cause is for the log.
    Unavailable(String),
}

impl Refusal {
    pub fn invalid(reason: &str) -> Self {
        Self::Invalid { reason: reason.into(), transaction: String::new() }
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

/// A transfer that matches its terms, which name a configured asset.
#[derive(Clone)]
pub struct Order {
    pub transfer: Transfer,
    pub terms: Requirements,
}

#[async_trait]
pub trait Network: Send + Sync {
    fn site(&self) -> &Site;

    /// The address that pays the fees.
    fn relayer(&self) -> String;

    /// Says whether the order would settle now. It writes and sends nothing.
    async fn verify(&self, order: &Order) -> Result<(), Refusal>;

    /// Sends the order unless it has been sent, and waits for the outcome. The work goes on if
    /// this is dropped.
    async fn settle(self: Arc<Self>, order: Order) -> Verdict;
}

/// One network's node, settings and records.
pub struct Site {
    pub chain: Chain,
    pub settings: Relayer,
    pub store: Arc<dyn Store>,
    pub context: Context,
}

impl Site {
    pub fn id(&self) -> &str {
        &self.chain.config.id
    }

    pub fn key<K: std::str::FromStr<Err: std::fmt::Display>>(&self) -> Result<K, StartError> {
        let key = &self.settings.key;
        let parsed =
            key.read().and_then(|text| text.parse().map_err(|error| format!("{key:?}: {error}")));
        Ok(parsed.map_err(|problem| format!("the relayer key of {}: {problem}", self.id()))?)
    }

    pub fn check_time(&self, transfer: &Transfer) -> Result<(), Refusal> {
        Ok(transfer.check_time(self.context.clock.wall_ms() as u64 / 1000, MIN_LIFE_SECS)?)
    }

    pub async fn payment(&self, id: SettlementId) -> Result<Option<Payment>, StoreError> {
        self.store.payment(self.id(), id).await
    }

    pub async fn write(&self, change: Change) -> Result<(), StoreError> {
        self.store.write(self.id(), change, self.context.clock.wall_ms()).await
    }

    /// The transactions that the last run was watching.
    pub async fn flights<F: DeserializeOwned>(&self) -> Result<Vec<F>, StartError> {
        let stored = self.store.flights(self.id()).await?;
        Ok(stored.iter().map(|body| serde_json::from_str(body)).collect::<Result<_, _>>()?)
    }
}
