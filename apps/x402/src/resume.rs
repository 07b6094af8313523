//! Payments that the rail has met before: the same credential again, the same idempotency key, or
//! the same signer paying again for a request that went unserved.

use std::{sync::Arc, time::Duration};

use farebox_plane::{
    Unavailable,
    rail::{Outcome, Replay},
};
use farebox_wire::{SettlementId, x402::Reason};

use crate::{
    ask::Ask,
    claim::{Claim, Frozen},
    dialect,
    flow::Flow,
    receipts::Receipt,
    state::{Event, Progress, Standing},
    stop::Stop,
    store::Change,
};

/// A delivery is recorded just after it is sent, so a duplicate waits this long in all for a lease
/// to end before it is told "in flight".
const PAUSES_MS: [u64; 5] = [2, 8, 20, 60, 160];
/// How many of a signer's stalled claims one payment looks at.
const MAX_STALLED: u32 = 32;

impl Flow {
    /// Answers a credential that has a claim, without a look at price or expiry.
    pub async fn resume(&self, ask: &Ask, claim: Claim) -> Result<Outcome, Stop> {
        let payment = ask.payment.as_ref().ok_or(Stop::Raced)?;
        if claim.credential != payment.proof()?.digest {
            return Err(Stop::invalid(
                Reason::InvalidTransactionState,
                "this nonce was used by another payment",
            ));
        }
        let same_request = claim.fingerprint == payment.fingerprint;
        let same_key = claim.idempotency_key == payment.idempotency_key;
        let keyed = same_key && claim.idempotency_key.is_some();
        // A broadcast credential is public, so it alone is not enough.
        let same_buyer = claim.api_key_id.as_deref() == ask.api_key_id()
            && (same_key || claim.idempotency_key.is_none());

        let root = self.resolve(self.await_lease(self.root(claim).await?).await?).await?;
        match self.standing(&root) {
            Standing::Void => Err(match &root.progress.reason {
                Some(reason) => Stop::declined(&root, reason),
                None => Stop::invalid(
                    Reason::InvalidTransactionState,
                    "this payment is void and cost nothing; sign a new one",
                ),
            }),
            _ if keyed && !same_request => Err(Stop::key_reused()),
            _ if !(same_request && same_buyer) => Err(Stop::spent(root.id)),
            Standing::InFlight => Err(Stop::in_flight().naming(root.id)),
            Standing::Unsent => {
                let claim = self.advance(root, Event::Dispatch { call: ask.server.call }).await?;
                let claim = self.move_money(ask, claim).await?;
                Ok(self.grant(ask, claim).await)
            }
            Standing::Redeemable => Ok(self
                .grant(ask, self.advance(root, Event::Redeem(ask.server.clone())).await?)
                .await),
            Standing::Delivered if keyed && root.progress.served_key == ask.server.key => {
                self.replay(ask, root).await
            }
            Standing::Delivered => Err(Stop::spent(root.id)),
            Standing::Owed => Err(Stop::refused(
                402,
                "payment_owed",
                "this payment was never served, and is owed",
            )
            .naming(root.id)),
            Standing::InDoubt | Standing::Exhausted | Standing::Voiding | Standing::Covered => {
                Err(Stop::Raced)
            }
        }
    }

    /// Serves a new, verified payment from an earlier one if it can, so that `new` is never
    /// charged. If it cannot, `new` leaves with its turn at its idempotency key.
    pub async fn serve_from_earlier(
        &self,
        ask: &Ask,
        new: &mut Claim,
    ) -> Result<Option<Outcome>, Stop> {
        if let Some(key) = new.idempotency_key {
            let holder = self.store.key_holder(&new.signer, key).await?;
            let next_turn =
                holder.as_ref().and_then(|holder| holder.key_turn).map_or(0, |turn| turn + 1);
            if let Some(holder) = holder {
                if holder.fingerprint != new.fingerprint || !same_payer(&holder, new) {
                    return Err(Stop::key_reused());
                }
                let earlier = Box::pin(self.await_lease(self.root(holder).await?)).await?;
                if let Some(outcome) = Box::pin(self.cover(ask, new, earlier)).await? {
                    return Ok(Some(outcome));
                }
            }
            Arc::make_mut(&mut new.frozen).key_turn = Some(next_turn);
        }
        let mut stalled = self
            .store
            .stalled(&new.signer, new.fingerprint, self.now().steady_ms, MAX_STALLED)
            .await?;
        stalled.retain(|earlier| same_payer(earlier, new));
        // Payments that arrive together start at different claims, so that few of them race.
        let start = usize::from(new.id.0[0]) % stalled.len().max(1);
        stalled.rotate_left(start);
        for earlier in stalled {
            if let Some(outcome) = Box::pin(self.cover(ask, new, earlier)).await? {
                return Ok(Some(outcome));
            }
        }
        Ok(None)
    }

    /// Lets `earlier` stand in for `new`. None means that `earlier` has nothing left to give.
    async fn cover(&self, ask: &Ask, new: &Claim, earlier: Claim) -> Result<Option<Outcome>, Stop> {
        if earlier.id == new.id {
            return Err(Stop::Raced);
        }
        let earlier = self.resolve(earlier).await?;
        let frozen = Frozen { covered_by: Some(earlier.id), evidence: None, ..Frozen::clone(new) };
        let spent = Claim { frozen: frozen.into(), progress: Progress::covered(self.now()) };
        let spend = Change { insert: Some(spent), ..Change::default() };
        match self.standing(&earlier) {
            Standing::Redeemable => {
                let redeemed =
                    self.advance_with(earlier, Event::Redeem(ask.server.clone()), spend).await?;
                Ok(Some(self.grant(ask, redeemed).await))
            }
            // The next three are reached only through an idempotency key. If a request with
            // another key was served from this payment, this one is still to be bought.
            Standing::Delivered if earlier.progress.served_key != new.idempotency_key => Ok(None),
            Standing::InFlight => Err(Stop::in_flight().naming(earlier.id)),
            Standing::Delivered => {
                self.write(spend).await?;
                self.replay(ask, earlier).await.map(Some)
            }
            Standing::Unsent => self.advance(earlier, Event::Abandon).await.map(|_| None),
            Standing::Void | Standing::Owed => Ok(None),
            Standing::InDoubt | Standing::Exhausted | Standing::Voiding | Standing::Covered => {
                Err(Stop::Raced)
            }
        }
    }

    /// The claim that holds the money: `claim` itself, or the one that covers it.
    pub async fn root(&self, claim: Claim) -> Result<Claim, Stop> {
        match claim.covered_by {
            Some(id) => self.reload(id).await,
            None => Ok(claim),
        }
    }

    async fn reload(&self, id: SettlementId) -> Result<Claim, Stop> {
        Ok(self
            .store
            .get(id)
            .await?
            .ok_or_else(|| Unavailable::new("x402", format!("{id} is missing")))?)
    }

    pub async fn await_lease(&self, mut claim: Claim) -> Result<Claim, Stop> {
        for pause_ms in PAUSES_MS {
            if self.standing(&claim) != Standing::InFlight {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            claim = self.reload(claim.id).await?;
        }
        Ok(claim)
    }

    /// Finishes what a claim is waiting on, so that the buyer need not wait for reconcile.
    async fn resolve(&self, claim: Claim) -> Result<Claim, Stop> {
        match self.standing(&claim) {
            Standing::InDoubt => self.resolve_doubt(claim, true).await,
            Standing::Exhausted if claim.bill.is_some() => Err(Stop::bill_paid(claim.id)),
            Standing::Exhausted => self.give_up(claim).await,
            Standing::Voiding => self.close(claim).await,
            _ => Ok(claim),
        }
    }

    async fn replay(&self, ask: &Ask, claim: Claim) -> Result<Outcome, Stop> {
        let (payment_response, headers) = dialect::receipt(ask.dialect, &claim);
        Ok(Outcome::Replay(Replay {
            settlement_id: claim.id.to_string(),
            payment_response,
            headers,
            answer: self.store.answer(claim.id, self.now().wall_ms).await?,
            receipt: serde_json::to_string(&Receipt::from(claim)).unwrap_or_default(),
        }))
    }
}

/// One signer can hold the keys of two orgs, and neither may spend what the other paid.
fn same_payer(earlier: &Claim, new: &Claim) -> bool {
    earlier.payer.as_ref().zip(new.payer.as_ref()).is_none_or(|(earlier, new)| earlier == new)
}
