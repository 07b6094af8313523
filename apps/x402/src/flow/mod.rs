//! The payment flow: selling, resuming, delivering, serving first and reconciling. Start at `sell.rs`.
//!
//! It names no dialect, scheme, backend or database engine.

mod bills;
mod browser;
mod cover;
mod decide;
mod deliver;
mod kept;
mod limits;
mod maximum;
mod measure;
mod money;
mod passes;
mod price;
mod reconcile;
mod refund;
mod resume;
mod sell;
mod serve_first;
mod service;
mod terms;
mod verify;
mod ways;

use std::sync::Arc;

use farebox_kit::Context;
use farebox_wire::{SettlementId, Usd, x402::Reason};

use self::{kept::KeptAnswers, limits::Limits, terms::RenderedTerms};
pub use self::{service::RailService, ways::WaysToPay};
use crate::{
    backend::pace::{Inquirer, Pace},
    claim::{
        Claim, budget,
        error::FlowError,
        state::{ClaimStatus, Event, Moment, PaymentState},
    },
    store::{Change, Store, Written},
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
    kept: KeptAnswers,
    pace: Pace,
    rendered: RenderedTerms,
}

impl Flow {
    fn new(store: Arc<dyn Store>, ways: WaysToPay, context: &Context) -> Self {
        Self {
            store,
            ways,
            context: context.clone(),
            serving_first: Default::default(),
            limits: Limits::new(context),
            kept: KeptAnswers::new(&context.config.limits),
            pace: Pace::new(context),
            rendered: RenderedTerms::default(),
        }
    }

    /// Stores a verified payment, in its state after `event`. Its id can be taken only once.
    pub async fn claim(&self, before: Claim, event: Event) -> Result<Claim, FlowError> {
        let claim = self.after(&before, event)?;
        match self.store.write(Change { insert: Some(claim.clone()), ..Change::default() }).await? {
            Written::Done => Ok(claim),
            Written::Lost => Err(Box::pin(self.why_lost(&claim)).await?),
            Written::NoFunds => Box::pin(self.claim(before, no_funds())).await,
        }
    }

    /// Applies `event` by compare-and-set.
    pub async fn advance(&self, claim: Claim, event: Event) -> Result<Claim, FlowError> {
        self.advance_with(claim, event, Change::default()).await
    }

    /// Applies `event` by compare-and-set, in one transaction with `also`.
    pub async fn advance_with(
        &self,
        before: Claim,
        event: Event,
        also: Change,
    ) -> Result<Claim, FlowError> {
        self.advance_from(before.progress.version, before, event, also).await
    }

    /// The same, for a claim that has had other events since its `stored` version.
    async fn advance_from(
        &self,
        stored: u32,
        before: Claim,
        event: Event,
        also: Change,
    ) -> Result<Claim, FlowError> {
        let claim = self.after(&before, event)?;
        let update = Some((stored, claim.clone()));
        match self.store.write(Change { update, ..also }).await? {
            Written::Done => Ok(claim),
            Written::Lost => Err(FlowError::Raced),
            Written::NoFunds => {
                Box::pin(self.advance_from(stored, before, no_funds(), Change::default())).await
            }
        }
    }

    pub async fn write(&self, change: Change) -> Result<(), FlowError> {
        if self.store.write(change).await? == Written::Done {
            Ok(())
        } else {
            Err(FlowError::Raced)
        }
    }

    /// The claim after `event`. It closes at once, unless a backend has to give its money back first.
    fn after(&self, claim: &Claim, event: Event) -> Result<Claim, FlowError> {
        let now = self.now();
        let mut progress = claim.progress.after(event, now).ok_or(FlowError::Raced)?;
        if claim.pass.is_some() {
            progress = self.with_pass_recorded(claim, progress);
        }
        let can_close = progress.payment != PaymentState::Voiding || self.needs_no_backend(claim);
        let closed = can_close.then(|| progress.after(Event::Close, now)).flatten();
        Ok(Claim { frozen: claim.frozen.clone(), progress: closed.unwrap_or(progress) })
    }

    pub fn is_local(&self, claim: &Claim) -> bool {
        self.ways.backend(&claim.network).is_ok_and(|backend| backend.abilities().is_local)
    }

    /// Whether the store's own write moves a claim's money, or there is none to move.
    fn needs_no_backend(&self, claim: &Claim) -> bool {
        claim.charge() == Usd::ZERO || self.is_local(claim)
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

fn no_funds() -> Event {
    Event::Refuse(Reason::InsufficientFunds.as_str().into())
}
