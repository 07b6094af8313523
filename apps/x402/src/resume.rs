//! A credential that the rail has met before.

use std::time::Duration;

use farebox_plane::{
    Unavailable,
    rail::{Free, Outcome, Replay},
};
use farebox_wire::{SettlementId, Usd, x402::Reason};

use crate::{
    ask::{Ask, Presented},
    claim::Claim,
    dialect,
    flow::Flow,
    pace::Asker,
    receipts::Receipt,
    state::{Event, Standing},
    stop::Stop,
    store::Change,
};

/// A delivery is recorded just after it is sent, so a duplicate waits this long in all for a lease
/// to end before it is told "in flight".
const PAUSES_MS: [u64; 5] = [2, 8, 20, 60, 160];

impl Flow {
    /// Answers a credential that has a claim, without a look at its price or expiry.
    pub async fn resume(
        &self,
        ask: &Ask,
        payment: &Presented,
        claim: Claim,
    ) -> Result<Outcome, Stop> {
        if claim.credential != payment.proof()?.digest {
            return Err(Stop::invalid(
                Reason::InvalidTransactionState,
                "this nonce was used by another payment",
            ));
        }
        let same_key = claim.idempotency_key == payment.idempotency_key;
        let keyed = same_key && claim.idempotency_key.is_some();
        // A broadcast credential is public, so it alone is not enough.
        let same_buyer = claim.api_key_id.as_deref() == ask.api_key_id()
            && (same_key || claim.idempotency_key.is_none());

        let (shown, is_own_request) = (claim.id, payment.is_for(claim.fingerprint));
        let root = self.root(claim).await?;
        if same_buyer && root.redirects_to(payment) {
            return self.follow_with_same_payment(ask, payment, root).await;
        }
        let root = self.resolve(self.await_lease(root).await?).await?;
        let course = root.progress.course;
        let same_request = is_own_request
            || course.hops > 0 && course.request.is_some_and(|request| payment.is_for(request));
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
            Standing::Redeemable => self.redeem(ask, payment, root, shown, Change::default()).await,
            Standing::Delivered | Standing::Redirected
                if keyed && root.progress.served_key == ask.server.key =>
            {
                self.replay(ask, root).await
            }
            Standing::Delivered | Standing::Redirected => Err(Stop::spent(root.id)),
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

    /// Serves a request from an unserved claim. `shown` is the payment that came with it.
    pub async fn redeem(
        &self,
        ask: &Ask,
        payment: &Presented,
        claim: Claim,
        shown: SettlementId,
        also: Change,
    ) -> Result<Outcome, Stop> {
        let course = claim.progress.course;
        // A handler may keep its answers by id, so another request comes with another id.
        let (request, handler_id) = match course.request {
            _ if payment.is_for(claim.fingerprint) => {
                (course.request.map(|_| claim.fingerprint), None)
            }
            Some(last) if payment.is_for(last) => (Some(last), course.handler_id),
            _ => (Some(payment.fingerprint), Some(shown)),
        };
        let event = Event::Redeem { server: ask.server.clone(), request, handler_id };
        let also = Change { forget: request.map(|_| claim.id), ..also };
        Ok(self.grant(ask, self.advance_with(claim, event, also).await?).await)
    }

    /// A stock client sends its payment again when it follows a redirect.
    async fn follow_with_same_payment(
        &self,
        ask: &Ask,
        payment: &Presented,
        claim: Claim,
    ) -> Result<Outcome, Stop> {
        let price = self.quote(ask).await?.map(|quote| quote.amount);
        if let Some(price) = price.filter(|price| *price <= claim.amount) {
            return self.follow(ask, payment, claim, price, Change::default()).await;
        }
        let claim = self.advance(claim, Event::Conclude).await?;
        // Reconcile closes it if this fails.
        let _ = self.close(claim.clone()).await;
        let message =
            "this payment bought a redirect to something dearer; ask again without it for terms";
        match price {
            None => Ok(Outcome::Free(Free {})),
            Some(_) => Err(Stop::spent(claim.id).amend(|spent| spent.message = message.into())),
        }
    }

    /// Serves the target of a claim's redirect, which costs `price`.
    pub async fn follow(
        &self,
        ask: &Ask,
        payment: &Presented,
        claim: Claim,
        price: Usd,
        also: Change,
    ) -> Result<Outcome, Stop> {
        let (server, request) = (ask.server.clone(), payment.as_target);
        let event = Event::Follow { server, request, is_cheaper: price < claim.amount };
        let also = Change { forget: Some(claim.id), ..also };
        Ok(self.grant(ask, self.advance_with(claim, event, also).await?).await)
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
    pub async fn resolve(&self, claim: Claim) -> Result<Claim, Stop> {
        match self.standing(&claim) {
            Standing::InDoubt => self.resolve_doubt(claim, Asker::Buyer).await,
            Standing::Exhausted if claim.bill.is_some() => Err(Stop::bill_paid(claim.id)),
            Standing::Exhausted => self.give_up(claim).await,
            Standing::Voiding => self.close(claim).await,
            _ => Ok(claim),
        }
    }

    pub async fn replay(&self, ask: &Ask, claim: Claim) -> Result<Outcome, Stop> {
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
