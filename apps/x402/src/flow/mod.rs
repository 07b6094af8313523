//! The payment flow: selling, resuming, delivering, serving first and reconciling. Start at `sell.rs`.
//!
//! It names no dialect, scheme, backend or database engine.

mod bills;
mod cover;
mod deliver;
mod limits;
mod measure;
mod money;
mod price;
mod reconcile;
mod refund;
mod resume;
mod sell;
mod serve_first;
mod service;
mod verify;
mod ways;

use std::sync::Arc;

use farebox_kit::Context;
use farebox_wire::SettlementId;

use self::limits::Limits;
pub use self::{service::RailService, ways::WaysToPay};
use crate::{
    backend::pace::{Inquirer, Pace},
    claim::{
        Claim, budget,
        error::FlowError,
        state::{ClaimStatus, Event, Moment},
    },
    store::{Change, Store},
};

/// How often one request starts again after losing a race, before it is told to retry.
const MAX_RACES: usize = 16;

/// What every step of the flow works with.
pub struct Flow {
    pub store: Arc<dyn Store>,
    pub ways: WaysToPay,
    pub context: Context,
    /// Held from a look at what is unpaid until the claim that adds to it is stored.
    serving_first: tokio::sync::Mutex<()>,
    limits: Limits,
    pace: Pace,
}

impl Flow {
    fn new(store: Arc<dyn Store>, ways: WaysToPay, context: &Context) -> Self {
        Self {
            store,
            ways,
            context: context.clone(),
            serving_first: Default::default(),
            limits: Limits::new(&context.config),
            pace: Pace::new(context),
        }
    }

    /// Stores a verified payment, in its state after the `first` event. Its id can be taken only once.
    pub async fn claim(&self, claim: Claim, first: Event) -> Result<Claim, FlowError> {
        let progress = claim.progress.after(first, self.now()).ok_or(FlowError::Raced)?;
        let claim = Claim { progress, ..claim };
        match self.store.write(Change { insert: Some(claim.clone()), ..Change::default() }).await? {
            true => Ok(claim),
            false => Err(Box::pin(self.why_lost(&claim)).await?),
        }
    }

    /// Applies `event` by compare-and-set.
    pub async fn advance(&self, claim: Claim, event: Event) -> Result<Claim, FlowError> {
        self.advance_with(claim, event, Change::default()).await
    }

    /// Applies `event` by compare-and-set, in one transaction with `also`.
    pub async fn advance_with(
        &self,
        claim: Claim,
        event: Event,
        also: Change,
    ) -> Result<Claim, FlowError> {
        let progress = claim.progress.after(event, self.now()).ok_or(FlowError::Raced)?;
        self.write(Change { update: Some((claim.id, progress.clone())), ..also }).await?;
        Ok(Claim { progress, ..claim })
    }

    pub async fn write(&self, change: Change) -> Result<(), FlowError> {
        if self.store.write(change).await? { Ok(()) } else { Err(FlowError::Raced) }
    }

    pub fn now(&self) -> Moment<'_> {
        let Context { clock, config, host_run: run, .. } = &self.context;
        Moment { wall_ms: clock.wall_ms(), steady_ms: clock.steady_ms(), timers: &config.x402, run }
    }

    pub fn status(&self, claim: &Claim) -> ClaimStatus {
        claim.progress.status(self.context.clock.steady_ms())
    }

    /// Why the store would not take a claim: a budget, or else a race.
    async fn why_lost(&self, claim: &Claim) -> Result<FlowError, FlowError> {
        let budgets = self.store.budgets_of(budget::subjects(claim).collect()).await?;
        Ok(match budget::refusal(&budgets, claim) {
            // A duplicate of this payment may be what filled the budget.
            Some(refusal) if self.store.get(claim.id).await?.is_none() => refusal,
            _ => FlowError::Raced,
        })
    }

    /// Waits for a turn to ask a backend about an unfinished payment. False if none is near.
    async fn take_turn(&self, network: &str, id: SettlementId, inquirer: Inquirer) -> bool {
        let rate =
            self.ways.backend(network).ok().and_then(|it| it.abilities().inquiries_per_second);
        self.pace.take_turn(network, rate, id, inquirer).await
    }
}
