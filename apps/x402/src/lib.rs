//! The rail: quote, verify, claim, settle, deliver and reconcile, and the receipts.
//!
//! Start reading at `flow.rs`; every change of state is in `state`. The rail calls
//! `marketplace` for the price, `wallets` for the payee, `iam` for a key that the edge has not
//! resolved, and its backends to move money.
//!
//! Its public modules are internal: they are for the host, the simulation and the benchmarks.

mod ask;
pub mod backend;
mod bills;
pub mod budget;
mod budgets;
pub mod claim;
mod cover;
mod credit;
mod deliver;
mod dialect;
mod discovery;
mod doubts;
mod flow;
mod keys;
mod limits;
mod measure;
mod money;
mod negotiate;
mod pace;
mod quote;
mod receipts;
mod reconcile;
mod redirect;
pub mod refund;
mod resume;
mod service;
pub mod sql;
pub mod state;
pub mod statement;
mod stop;
pub mod store;
mod timeline;
mod totals;
mod verify;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    db::Schema,
    operation::{self, Operation, Spec},
};

pub use self::service::RailService;
use self::{
    backend::{Backend, ChainBackend, LedgerBackend, StripeBackend},
    keys::Keyring,
    sql::Sql,
};

/// The `x402` app.
pub struct X402App;

fn operations() -> Vec<Operation<flow::Flow>> {
    receipts::operations()
        .into_iter()
        .chain(doubts::operations())
        .chain(budgets::operations())
        .chain([
            refund::operation(),
            timeline::operation(),
            totals::operation(),
            discovery::operation(),
            keys::operation(),
        ])
        .collect()
}

impl RailService {
    /// The routes of the rail's operations.
    pub fn routes(&self) -> axum::Router {
        operation::routes(&self.flow, operations())
            .merge(keys::routes(&self.flow))
            .merge(statement::routes(&self.flow))
    }
}

#[async_trait]
impl App for X402App {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let store = Arc::new(Sql::open(context.open(sql::SCHEMA).await?).await?);
        context.retire(&store.db, sql::RETIRE);
        let mut backends: Vec<Arc<dyn Backend>> =
            vec![Arc::new(LedgerBackend::new(&context.peers))];
        for network in &context.config.networks {
            backends.push(ChainBackend::start(network, context).await?);
        }
        let stripe = StripeBackend::start(context)?;
        backends.extend(stripe.clone().map(|stripe| stripe as _));
        let keys = Keyring::open(store.clone(), context).await?;
        let rail = RailService::start_with(store, backends, Some(keys), stripe, context).await?;
        context.tasks.spawn(
            context.stopping.clone().run_until_cancelled_owned(totals::keep_up(rail.flow.clone())),
        );
        let routes = rail.routes();
        Ok(Started::new(routes, Some(Provides::Rail(Arc::new(rail)))))
    }
}
