//! The payment flow.
//!
//! ```text
//! no payment:       price ─ payee ─ 402 with terms
//! a known payment:  resume its claim
//! a new payment:    price ─ payee ─ verify ─ claim ─ move money ─ mark settled ─ lease to serve
//! ```
//!
//! A listing that serves first leases at the claim, and moves the money in `credit.rs`.

use std::{sync::Arc, time::Instant};

use farebox_kit::Context;
use farebox_plane::{
    Unavailable,
    rail::{Caller, Dialect, Free, Outcome, SettleRequest, Stage},
};

use farebox_wire::LEDGER_NETWORK;
use tokio_util::sync::CancellationToken;

use crate::{
    ask::{Ask, Presented},
    backend::{Backend, StripeBackend},
    claim::Claim,
    dialect,
    keys::Keyring,
    limits::Limits,
    measure,
    pace::Pace,
    quote::Quote,
    state::{Event, Moment, Standing},
    stop::{Invalid, Stop},
    store::{Change, Store},
};

/// How often one request starts again after losing a race, before it is told to retry.
pub const MAX_RACES: usize = 16;

pub struct Flow {
    pub store: Arc<dyn Store>,
    pub backends: Vec<Arc<dyn Backend>>,
    /// Held from a look at what is unpaid until the claim that adds to it is stored.
    pub lending: tokio::sync::Mutex<()>,
    pub limits: Limits,
    pub pace: Pace,
    pub keys: Option<Keyring>,
    pub stripe: Option<Arc<StripeBackend>>,
    pub context: Context,
}

impl Flow {
    async fn run(&self, ask: &Ask, payment: &Presented) -> Result<Outcome, Stop> {
        match (ask.stage, self.known_claim(ask).await?) {
            // These are rare. Boxed to keep the common path's future small.
            (Stage::Collect, claim) => Box::pin(self.collect(ask, claim)).await,
            (_, Some(claim)) => Box::pin(self.resume(ask, payment, claim)).await,
            (_, None) => match self.quote(ask).await? {
                Some(quote) => self.sell(ask, payment, quote).await,
                None => Ok(Outcome::Free(Free {})),
            },
        }
    }

    async fn sell(&self, ask: &Ask, payment: &Presented, quote: Quote) -> Result<Outcome, Stop> {
        let (mut claim, short) = self.verify(ask, payment, &quote).await?;
        if let Some(outcome) = self.serve_from_earlier(ask, payment, &mut claim).await? {
            return Ok(outcome);
        }
        if claim.bill.is_some() {
            Box::pin(self.check_bill(&claim)).await?;
        }
        self.check_funds(ask, &claim, short).await?;
        // Only a signed transfer is proof enough of payment to serve on.
        if quote.serve_first && ask.dialect == Dialect::X402 && ask.stage == Stage::MayCollect {
            return Ok(self.grant(ask, Box::pin(self.lend(ask, claim)).await?).await);
        }
        let claim = self.claim(claim, Event::Dispatch { call: ask.server.call }).await?;
        let claim = self.move_money(ask, claim).await?;
        Ok(self.grant(ask, claim).await)
    }

    /// Runs the flow to an outcome. Whatever goes wrong ends in a refusal, never in "free".
    pub async fn answer(
        &self,
        caller: Caller,
        request: SettleRequest,
        gone: Option<CancellationToken>,
    ) -> Outcome {
        let mut request = request;
        request.payment.take_if(|_| !request.payment_header.is_empty());
        let (mut backend, arrived) = ("none", request.payment.is_some().then(Instant::now));
        let dialect = request.dialect();
        let outcome = async {
            // A handler that has run already is not turned away.
            let limited = request.payment.is_some() && request.stage() != Stage::Collect;
            let admitted =
                limited.then(|| self.limits.admit(&request.client, self.context.clock.steady_ms()));
            let mut _place = admitted.transpose()?;
            let ask = Ask::read(&self.context, caller, request, gone).await?;
            let Some(payment) = &ask.payment else { return self.challenge(&ask, None).await };
            let network = payment.credential.network();
            backend = self.backend(network).map_or(backend, Backend::name);
            if limited && network != LEDGER_NETWORK {
                _place = Some(self.limits.admit_to_chain()?);
            }
            Box::pin(self.run_until_decided(&ask, payment)).await
        };
        let outcome = outcome
            .await
            .unwrap_or_else(|stop| Outcome::Refusal(dialect::reword(dialect, stop.into_refusal())));
        arrived.inspect(|arrived| {
            measure::payment(backend, &outcome, arrived.elapsed().as_secs_f64())
        });
        outcome
    }

    async fn run_until_decided(&self, ask: &Ask, payment: &Presented) -> Result<Outcome, Stop> {
        for _ in 0..MAX_RACES {
            let invalid = match self.run(ask, payment).await {
                Err(Stop::Raced) => continue,
                Err(Stop::Invalid(invalid)) => invalid,
                decided => return decided,
            };
            // A twin of this payment may have been claimed meanwhile, and have spent the funds
            // that this one found missing. A challenge would make the client pay a second time.
            if !Box::pin(self.has_live_twin(ask)).await? {
                self.limits.count_bad(&ask.client, self.context.clock.steady_ms())?;
                return Box::pin(self.challenge(ask, Some(invalid))).await;
            }
        }
        Err(Stop::Raced)
    }

    async fn challenge(&self, ask: &Ask, invalid: Option<Invalid>) -> Result<Outcome, Stop> {
        match self.quote(ask).await? {
            Some(quote) => self.negotiate(ask, quote, invalid).await,
            None => Ok(Outcome::Free(Free {})),
        }
    }

    async fn known_claim(&self, ask: &Ask) -> Result<Option<Claim>, Stop> {
        match ask.settlement_id() {
            Some(id) => Ok(self.store.get(id).await?),
            None => Ok(None),
        }
    }

    async fn has_live_twin(&self, ask: &Ask) -> Result<bool, Stop> {
        let Some((claim, payment)) = self.known_claim(ask).await?.zip(ask.payment.as_ref()) else {
            return Ok(false);
        };
        Ok(claim.credential == payment.proof()?.digest
            && self.standing(&self.root(claim).await?) != Standing::Void)
    }

    /// Stores a verified payment, as it stands after its `first` event. Its id can be taken only once.
    pub async fn claim(&self, claim: Claim, first: Event) -> Result<Claim, Stop> {
        let progress = claim.progress.after(first, self.now()).ok_or(Stop::Raced)?;
        let claim = Claim { progress, ..claim };
        match self.store.write(Change { insert: Some(claim.clone()), ..Change::default() }).await? {
            true => Ok(claim),
            false => Err(Box::pin(self.why_lost(&claim)).await?),
        }
    }

    /// Applies `event` by compare-and-set.
    pub async fn advance(&self, claim: Claim, event: Event) -> Result<Claim, Stop> {
        self.advance_with(claim, event, Change::default()).await
    }

    /// Applies `event` by compare-and-set, in one transaction with `also`.
    pub async fn advance_with(
        &self,
        claim: Claim,
        event: Event,
        also: Change,
    ) -> Result<Claim, Stop> {
        let progress = claim.progress.after(event, self.now()).ok_or(Stop::Raced)?;
        self.write(Change { update: Some((claim.id, progress.clone())), ..also }).await?;
        Ok(Claim { progress, ..claim })
    }

    pub async fn write(&self, change: Change) -> Result<(), Stop> {
        if self.store.write(change).await? { Ok(()) } else { Err(Stop::Raced) }
    }

    pub fn now(&self) -> Moment<'_> {
        let Context { clock, config, host_run: run, .. } = &self.context;
        Moment { wall_ms: clock.wall_ms(), steady_ms: clock.steady_ms(), timers: &config.x402, run }
    }

    pub fn standing(&self, claim: &Claim) -> Standing {
        claim.progress.standing(self.context.clock.steady_ms())
    }

    pub fn keys(&self) -> Result<&Keyring, Unavailable> {
        self.keys.as_ref().ok_or_else(|| Unavailable::new("x402", "it has no keys for quotes"))
    }

    pub fn stripe(&self) -> Result<&StripeBackend, Unavailable> {
        self.stripe.as_deref().ok_or_else(|| Unavailable::new("x402", "Stripe is not set up"))
    }

    pub fn backend(&self, network: &str) -> Result<&dyn Backend, Unavailable> {
        let backend = self.backends.iter().find(|backend| backend.network() == network);
        backend
            .map(Arc::as_ref)
            .ok_or_else(|| Unavailable::new("x402", format!("{network} has no backend")))
    }
}
