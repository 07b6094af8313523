//! Refunds by the payee. Only a claim that has closed is refunded, so a refund can never meet a
//! delivery or a void. It is stored before its money moves, and reconcile finishes one that is left.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::http::StatusCode;
use farebox_kit::ApiError;
use farebox_plane::Unavailable;
use farebox_wire::x402::Reason;

use super::Flow;
use crate::{
    backend::{MoneyOutcome, pace::Inquirer},
    claim::{
        Claim,
        refund::{Refund, RefundAdmission, RefundState},
        state::PaymentState,
    },
};

const BATCH: u32 = 32;

fn in_doubt() -> ApiError {
    ApiError::unavailable(
        "the refund has no outcome yet; send it again with the same ref, and it is made at most once",
    )
}

impl Flow {
    /// Runs in a task of its own, so that a dropped connection cannot stop it halfway.
    pub async fn refund(self: &Arc<Self>, claim: Claim, refund: Refund) -> Result<(), ApiError> {
        let flow = self.clone();
        let made = self.context.tasks.spawn(async move { flow.make_refund(claim, refund).await });
        made.await.map_err(|_| in_doubt())?
    }

    async fn make_refund(&self, claim: Claim, new: Refund) -> Result<(), ApiError> {
        if claim.is_top_up() {
            return Err(ApiError::conflict(
                "a top-up has become its org's balance, and goes back as a payout",
            ));
        }
        let claim = self.close(claim).await.map_err(|_| in_doubt())?;
        match claim.progress.payment {
            PaymentState::Cleared | PaymentState::Owed => {}
            PaymentState::Voided => {
                return Err(ApiError::conflict("this payment has gone back to its payer already"));
            }
            _ => {
                return Err(ApiError::conflict(
                    "this payment is being served, or can still be redeemed; try again once it has ended",
                ));
            }
        }
        let refund = match self.open_refund(&claim, new.clone()).await? {
            known if (known.amount, &known.tx_hash) != (new.amount, &new.tx_hash) => {
                return Err(ApiError::conflict(
                    "ref: a refund with another amount or transaction has this ref",
                ));
            }
            known if known.state == RefundState::Done => return Ok(()),
            pending => pending,
        };
        match self.drive_refund(&claim, refund).await? {
            MoneyOutcome::Settled { .. } => Ok(()),
            MoneyOutcome::Refused { reason } => {
                let why = if reason == Reason::InsufficientFunds.as_str() {
                    "your available balance does not cover it"
                } else {
                    "the provider refused it"
                };
                Err(ApiError::new(
                    StatusCode::PAYMENT_REQUIRED,
                    reason,
                    format!("{why}; nothing was refunded"),
                ))
            }
            MoneyOutcome::NotSent | MoneyOutcome::InDoubt | MoneyOutcome::Pending { .. } => {
                Err(in_doubt())
            }
        }
    }

    /// Stores `new`, or returns the refund that has its ref.
    async fn open_refund(&self, claim: &Claim, new: Refund) -> Result<Refund, ApiError> {
        let mut opened = new.admit(claim.charge(), &self.store.refunds(claim.id).await?);
        if let RefundAdmission::New = opened {
            self.ways.backend(&claim.network)?.check_refund(claim, &new).await?;
            if let Some(hash) = &new.tx_hash {
                self.check_not_a_payment(claim, hash).await?;
            }
            opened = self.store.open_refund(claim.clone(), new.clone()).await?;
        }
        match opened {
            RefundAdmission::New => Ok(new),
            RefundAdmission::Known(known) => Ok(known),
            RefundAdmission::Refused(why) => Err(ApiError::conflict(why)),
        }
    }

    /// The seller may be buying from its buyer. Such a payment has no hash until it has settled, so
    /// those on their way are looked for first.
    async fn check_not_a_payment(&self, claim: &Claim, hash: &str) -> Result<(), ApiError> {
        let (is_reverse, on_its_way) = (
            |other: &Claim| other.signer == claim.payee && other.payee == claim.signer,
            AtomicBool::new(false),
        );
        let look = |other: Claim| {
            on_its_way.fetch_or(
                is_reverse(&other) && other.progress.settled_ms.is_none(),
                Ordering::Relaxed,
            );
            std::future::ready(Ok(()))
        };
        self.for_each_open(look).await?;
        if on_its_way.into_inner() {
            return Err(ApiError::conflict(
                "txHash: a payment of yours to this buyer has no outcome yet; try again once it has",
            ));
        }
        match self.store.by_transaction(hash.to_owned()).await?.iter().any(is_reverse) {
            true => {
                Err(ApiError::conflict("txHash: that transaction is a payment, and not a refund"))
            }
            false => Ok(()),
        }
    }

    /// Moves a pending refund's money, unless someone else is at it.
    async fn drive_refund(
        &self,
        claim: &Claim,
        refund: Refund,
    ) -> Result<MoneyOutcome, Unavailable> {
        let (backend, now) = (self.ways.backend(&claim.network)?, self.now());
        if !self
            .store
            .lease_refund(
                refund.id.clone(),
                now.steady_ms,
                now.steady_ms + now.timers.lease_ms.0 as i64,
            )
            .await?
        {
            return Ok(MoneyOutcome::InDoubt);
        }
        let outcome = backend.refund(claim, &refund).await;
        let state = match outcome {
            MoneyOutcome::Settled { .. } => RefundState::Done,
            MoneyOutcome::Refused { .. } => RefundState::Refused,
            MoneyOutcome::NotSent | MoneyOutcome::InDoubt | MoneyOutcome::Pending { .. } => {
                RefundState::Pending
            }
        };
        tracing::info!(settlement = %claim.id, refund = refund.id, state = state.as_str(), "refund");
        self.store
            .end_refund(
                claim.clone(),
                Refund { state, lease_until_ms: self.now().steady_ms, ..refund },
            )
            .await?;
        Ok(outcome)
    }

    pub(crate) async fn finish_refunds(&self) -> Result<(), Unavailable> {
        let finish = |refund: Refund| async move {
            let Some(claim) = self.store.get(refund.settlement).await? else { return Ok(()) };
            if !self.take_turn(&claim.network, claim.id, Inquirer::Reconcile).await {
                return Ok(());
            }
            self.drive_refund(&claim, refund).await.map(drop)
        };
        let idle = self.store.idle_refunds(self.now().steady_ms, BATCH).await?;
        futures_util::future::join_all(idle.into_iter().map(finish)).await.into_iter().collect()
    }
}
