//! What each family of chain must provide, and what it is given.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use farebox_chain::{Chain, RpcError};
use farebox_kit::{Context, StartError, config::Relayer, db::StoreError};
use farebox_wire::{SettlementId, transfer::Transfer, x402::Requirements};
use serde::de::DeserializeOwned;

use crate::{
    store::{Change, Owner, Payment, Store},
    verdict::{Refusal, Verdict},
};

/// A payment that ends sooner could expire on its way into a block.
const MIN_LIFE_SECS: u64 = 6;

/// How often a replica renews its hold on its transactions, and looks for ones that have lost theirs.
pub const ADOPT_EVERY: Duration = Duration::from_secs(2);
const READ_GAS_EVERY: Duration = Duration::from_secs(30);
const OWNED_FOR_MS: i64 = 10_000;

/// A transfer that matches its terms, which name a configured asset.
#[derive(Clone)]
pub struct Submission {
    pub transfer: Transfer,
    pub terms: Requirements,
}

#[async_trait]
pub trait Network: Send + Sync {
    fn site(&self) -> &NetworkSetup;

    /// The address that pays the fees.
    fn relayer(&self) -> String;

    /// What the relayer has left for fees, in the chain's own coin.
    async fn gas(&self) -> Result<f64, RpcError>;

    /// Whether the chain has the contracts of the `upto` scheme.
    async fn draws_permits(&self) -> Result<bool, RpcError> {
        Ok(false)
    }

    /// Says whether the order would settle now. It writes and sends nothing.
    async fn verify(&self, order: &Submission) -> Result<(), Refusal>;

    /// Sends the order unless it has been sent, and waits for the outcome. The work goes on if
    /// this is dropped.
    async fn settle(self: Arc<Self>, order: Submission) -> Verdict;
}

/// Keeps the gauge of a relayer's funds up to date. It is NaN while the node does not answer.
pub async fn report_gas(network: Arc<dyn Network>) {
    let gauge = metrics::gauge!("farebox_relayer_gas", "network" => network.site().id().to_owned());
    loop {
        gauge.set(network.gas().await.unwrap_or(f64::NAN));
        tokio::time::sleep(READ_GAS_EVERY).await;
    }
}

/// One network's node, settings and records.
pub struct NetworkSetup {
    pub chain: Chain,
    pub settings: Relayer,
    pub store: Arc<dyn Store>,
    pub context: Context,
}

impl NetworkSetup {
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

    fn owner(&self) -> Owner {
        let (run, now_ms) = (self.context.host_run.clone(), self.context.clock.wall_ms());
        Owner { network: self.id().to_owned(), run, now_ms, until_ms: now_ms + OWNED_FOR_MS }
    }

    /// False means that another replica got there first.
    pub async fn try_write(&self, change: Change) -> Result<bool, StoreError> {
        self.store.write(self.owner(), change).await
    }

    pub async fn write(&self, change: Change) -> Result<(), Refusal> {
        let lost = || Refusal::Unavailable("another replica has taken the transaction over".into());
        self.try_write(change).await?.then_some(()).ok_or_else(lost)
    }

    /// The transactions that are this run's to follow: its own, and those whose owner has gone.
    pub async fn adopt<F: DeserializeOwned>(&self) -> Result<Vec<F>, Refusal> {
        let (mut flights, owner) = (self.store.flights(self.id()).await?, self.owner());
        flights.retain(|kept| {
            self.context.succeeds(&kept.owner) || kept.owned_until_ms <= owner.now_ms
        });
        let owned =
            if flights.is_empty() { Vec::new() } else { self.store.own(owner, flights).await? };
        let read = |(name, body): &(String, String)| {
            serde_json::from_str(body)
                .map_err(|error| Refusal::Unavailable(format!("{name} is corrupt: {error}")))
        };
        owned.iter().map(read).collect()
    }
}
