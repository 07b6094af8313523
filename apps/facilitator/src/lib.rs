//! Our own facilitator: it verifies payments, and broadcasts each one once, at our cost.
//!
//! The rail calls it on the plane, and other servers under `/facilitator`. It calls the chains'
//! nodes, and `wallets` to learn whether a payee is known.

mod api;
mod evm;
mod network;
mod service;
mod solana;
mod sql;
mod store;
mod verdict;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_chain::Chain;
use farebox_kit::{App, Context, Provides, StartError, Started, db::Schema};
use farebox_wire::networks::Family;

use self::{
    network::{Network, NetworkSetup},
    service::Service,
};

/// The `facilitator` app.
pub struct FacilitatorApp;

#[async_trait]
impl App for FacilitatorApp {
    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let store = Arc::new(sql::Sql(context.open(sql::SCHEMA).await?));
        context.retire(&store.0, sql::RETIRE);
        let mut networks = Vec::<Arc<dyn Network>>::new();
        for config in &context.config.networks {
            let Some(settings) = config.relayer.clone() else { continue };
            let chain = Chain::connect(config).await?.ok_or("a relayer needs an RPC")?;
            let site =
                NetworkSetup { chain, settings, store: store.clone(), context: context.clone() };
            networks.push(match config.family {
                Family::Solana => solana::Solana::start(site).await?,
                _ => evm::Evm::start(site).await?,
            });
        }
        for network in &networks {
            context.tasks.spawn(
                context
                    .stopping
                    .clone()
                    .run_until_cancelled_owned(network::report_gas(network.clone())),
            );
            tracing::info!(network = network.site().id(), relayer = network.relayer(), "relaying");
        }
        let service = Arc::new(Service::new(networks, context));
        Ok(Started::new(api::routes(&service), Some(Provides::Facilitator(service))))
    }
}
