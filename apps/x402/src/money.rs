//! Moves a claim's money through its backend, and records what the backend says.

use std::time::Duration;

use farebox_plane::{Unavailable, trace};

use farebox_wire::STRIPE;

use crate::{
    ask::Ask,
    backend::Movement,
    claim::Claim,
    flow::Flow,
    pace::Asker,
    state::{Delivery, Event, Payment, Server},
    stop::Stop,
};

impl Flow {
    /// Settles a claim whose dispatch is on record, and marks it settled and leased to the caller.
    pub async fn move_money(&self, ask: &Ask, claim: Claim) -> Result<Claim, Stop> {
        let spent = Duration::from_millis((self.now().steady_ms - ask.arrived_ms).max(0) as u64);
        let movement =
            trace::step("move money", self.backend(&claim.network)?.settle(&claim, spent)).await;
        self.record_for(ask, claim, movement).await
    }

    /// Records a movement, and goes on only if the caller may serve.
    pub async fn record_for(
        &self,
        ask: &Ask,
        claim: Claim,
        movement: Movement,
    ) -> Result<Claim, Stop> {
        // A caller who has gone serves nobody, so the payment stays redeemable.
        let server = Some(ask.server.clone()).filter(|_| !ask.is_abandoned());
        let claim = self.record(claim, movement, server).await?;
        match claim.progress.payment {
            Payment::Settled if claim.progress.delivery != Delivery::Waiting => Ok(claim),
            Payment::Refused => {
                Err(Stop::declined(&claim, claim.progress.reason.as_deref().unwrap_or_default()))
            }
            Payment::Unsent => {
                Err(Unavailable::new("facilitator", format!("{} was not reached", claim.network))
                    .into())
            }
            _ => Err(Stop::in_doubt(&claim)),
        }
    }

    /// Asks the backend what became of a claim that is in doubt, if its turn has come.
    pub async fn resolve_doubt(&self, claim: Claim, asker: Asker) -> Result<Claim, Stop> {
        if !self.take_turn(&claim.network, claim.id, asker).await {
            return Err(Stop::in_doubt(&claim));
        }
        let wanted = asker == Asker::Buyer || claim.progress.delivery == Delivery::Delivered;
        match self.backend(&claim.network)?.inquire(&claim, wanted).await {
            Movement::Pending { tx_hash } if claim.progress.tx_hash.as_ref() != Some(&tx_hash) => {
                let claim = self.record(claim, Movement::Pending { tx_hash }, None).await?;
                Err(Stop::in_doubt(&claim))
            }
            Movement::InDoubt | Movement::Pending { .. } => Err(Stop::in_doubt(&claim)),
            known => self.record(claim, known, None).await,
        }
    }

    pub async fn record(
        &self,
        claim: Claim,
        movement: Movement,
        server: Option<Server>,
    ) -> Result<Claim, Stop> {
        let event = match movement {
            Movement::Settled { tx_hash, response } => Event::Settle { tx_hash, response, server },
            Movement::Refused { reason } => Event::Refuse(reason),
            Movement::NotSent => Event::NotSent,
            Movement::InDoubt => Event::Doubt { tx_hash: None },
            Movement::Pending { tx_hash } => Event::Doubt { tx_hash: Some(tx_hash) },
        };
        self.advance(claim, event).await
    }

    /// The second phase: gives the money to the payee for a delivery, or back to the payer.
    /// The claim's state already says which, so this is safe to repeat.
    pub async fn close(&self, claim: Claim) -> Result<Claim, Stop> {
        match (claim.progress.payment, claim.progress.delivery) {
            (Payment::Settled, Delivery::Delivered) if !self.can_void(&claim) => {}
            (Payment::Settled, Delivery::Delivered) => {
                self.backend(&claim.network)?.confirm(&claim).await?
            }
            (Payment::Voiding, _) => self.backend(&claim.network)?.void(&claim).await?,
            _ => return Ok(claim),
        }
        self.advance(claim, Event::Close).await
    }

    /// A chain that has left the config cannot void either, so its claims still end. A card's wait
    /// for Stripe to be set up again, since they hold a credit on the ledger.
    pub fn can_void(&self, claim: &Claim) -> bool {
        self.backend(&claim.network).map_or(claim.network == STRIPE, |backend| backend.can_void())
    }

    /// Stops waiting for a buyer to redeem: refunds the payment, or flags it as owed.
    pub async fn give_up(&self, claim: Claim) -> Result<Claim, Stop> {
        let voidable = self.can_void(&claim);
        let claim = match claim.progress.delivery {
            Delivery::Leased if claim.progress.lease_until_ms <= self.now().steady_ms => {
                self.advance(claim, Event::Lapse).await?
            }
            _ => claim,
        };
        self.close(self.advance(claim, Event::GiveUp { voidable }).await?).await
    }
}
