//! Refunds by the payee. Only a claim that has closed is refunded, so a refund can never meet a
//! delivery or a void. It is stored before its money moves, and reconcile finishes one that is left.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::http::{Method, StatusCode};
use farebox_kit::{
    ApiError, Principal, clock::rfc3339, ids, operation::Operation, stored_enum, text,
};
use farebox_plane::Unavailable;
use farebox_wire::{SettlementId, Usd, x402::Reason};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    backend::Movement, claim::Claim, flow::Flow, pace::Asker, receipts::Receipt, state::Payment,
    store::Opened,
};

const MAX_REFUNDS: usize = 100;
const MAX_TEXT_BYTES: usize = 128;
const BATCH: u32 = 32;

stored_enum! {
    /// Only `Pending` ever changes. A refused refund frees its amount and its ref.
    pub enum RefundState {
        Pending = "pending",
        Done = "done",
        Refused = "refused",
    }
}

#[derive(Clone, Debug)]
pub struct Refund {
    pub id: String,
    pub settlement: SettlementId,
    pub reference: String,
    pub amount: Usd,
    pub state: RefundState,
    /// The seller's transaction on a chain.
    pub tx_hash: Option<String>,
    pub created_ms: i64,
    /// Until then one request or pass is moving its money.
    pub lease_until_ms: i64,
}

impl Refund {
    /// Whether it can be added to the `earlier` refunds of a payment of `paid`.
    pub fn admit(&self, paid: Usd, earlier: &[Self]) -> Opened {
        let live = || earlier.iter().filter(|refund| refund.state != RefundState::Refused);
        let left = Usd::from_micros(
            paid.micros().saturating_sub(live().map(|refund| refund.amount.micros()).sum()),
        );
        match live().find(|refund| refund.reference == self.reference) {
            Some(known) => Opened::Known(known.clone()),
            None if self.amount > left => Opened::Refused(format!(
                "amount: only {left} USD of this payment is left to refund"
            )),
            None if live().count() >= MAX_REFUNDS => {
                Opened::Refused(format!("a payment can have {MAX_REFUNDS} refunds"))
            }
            None => Opened::New,
        }
    }
}

pub(crate) fn operation() -> Operation<Flow> {
    Operation::new(Method::POST, "/v1/x402/settlements/{id}/refunds", create)
        .command("x402 refunds create", "Refund a payment that you were paid, whole or in part")
        .fails(402, "Your balance does not cover it, or Stripe refuses it.")
        .fails(409, "It is more than is left, the ref has another amount, or the payment cannot be refunded now.")
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"id": "", "amount": "0.004", "ref": "ticket-88"}))]
struct RefundInput {
    /// The settlement id.
    id: String,
    /// US dollars.
    amount: Usd,
    /// Your own id for the refund. Sending it again refunds nothing more.
    r#ref: String,
    /// For a payment on a chain: your transaction that sent the amount back.
    tx_hash: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Refund, example = json!({"ref": "ticket-88", "amount": "0.004", "status": "done", "createdAt": "2026-01-15T09:30:00Z"}))]
pub(crate) struct View {
    r#ref: String,
    amount: Usd,
    /// `done`, or `pending` while its outcome is not known.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tx_hash: Option<String>,
    created_at: String,
}

impl From<Refund> for View {
    fn from(refund: Refund) -> Self {
        Self {
            r#ref: refund.reference,
            amount: refund.amount,
            status: refund.state.as_str(),
            tx_hash: refund.tx_hash,
            created_at: rfc3339(refund.created_ms),
        }
    }
}

async fn create(
    flow: Arc<Flow>,
    caller: Principal,
    input: RefundInput,
) -> Result<Receipt, ApiError> {
    let claim = flow.settled_claim(&input.id).await?;
    if claim.payee_org != caller.org {
        let paid_it = claim.payer.as_ref() == Some(&caller.org);
        return Err(if paid_it {
            ApiError::forbidden("only its payee can refund a payment")
        } else {
            ApiError::not_found("settlement")
        });
    }
    if input.amount == Usd::ZERO {
        return Err(ApiError::invalid("amount: must be more than 0"));
    }
    let tx_hash =
        input.tx_hash.map(|hash| text::line("txHash", &hash, MAX_TEXT_BYTES)).transpose()?;
    let refund = Refund {
        id: ids::new_id("rfd"),
        settlement: claim.id,
        reference: text::line("ref", &input.r#ref, MAX_TEXT_BYTES)?,
        amount: input.amount,
        state: RefundState::Pending,
        tx_hash: tx_hash
            .map(|hash| if hash.starts_with("0x") { hash.to_lowercase() } else { hash }),
        created_ms: flow.now().wall_ms,
        lease_until_ms: 0,
    };
    // In a task of its own, so that a dropped connection cannot stop it halfway.
    let working = flow.clone();
    flow.context
        .tasks
        .spawn(async move { working.refund(claim, refund).await })
        .await
        .map_err(|_| in_doubt())??;
    flow.receipt_for(&caller, flow.settled_claim(&input.id).await?).await
}

fn in_doubt() -> ApiError {
    ApiError::unavailable(
        "the refund has no outcome yet; send it again with the same ref, and it is made at most once",
    )
}

impl Flow {
    async fn refund(&self, claim: Claim, new: Refund) -> Result<(), ApiError> {
        if claim.is_top_up() {
            return Err(ApiError::conflict(
                "a top-up has become its org's balance, and goes back as a payout",
            ));
        }
        let claim = self.close(claim).await.map_err(|_| in_doubt())?;
        match claim.progress.payment {
            Payment::Cleared | Payment::Owed => {}
            Payment::Voided => {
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
            Movement::Settled { .. } => Ok(()),
            Movement::Refused { reason } => {
                let why = if reason == Reason::InsufficientFunds.as_str() {
                    "your available balance does not cover it"
                } else {
                    "Stripe refused it"
                };
                Err(ApiError::new(
                    StatusCode::PAYMENT_REQUIRED,
                    reason,
                    format!("{why}; nothing was refunded"),
                ))
            }
            Movement::NotSent | Movement::InDoubt | Movement::Pending { .. } => Err(in_doubt()),
        }
    }

    /// Stores `new`, or returns the refund that has its ref.
    async fn open_refund(&self, claim: &Claim, new: Refund) -> Result<Refund, ApiError> {
        let mut opened = new.admit(claim.amount, &self.store.refunds(claim.id).await?);
        if let Opened::New = opened {
            self.backend(&claim.network)?.check_refund(claim, &new).await?;
            if let Some(hash) = &new.tx_hash {
                self.check_not_a_payment(claim, hash).await?;
            }
            opened = self.store.open_refund(claim.clone(), new.clone()).await?;
        }
        match opened {
            Opened::New => Ok(new),
            Opened::Known(known) => Ok(known),
            Opened::Refused(why) => Err(ApiError::conflict(why)),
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
    async fn drive_refund(&self, claim: &Claim, refund: Refund) -> Result<Movement, Unavailable> {
        let (backend, now) = (self.backend(&claim.network)?, self.now());
        if !self
            .store
            .lease_refund(
                refund.id.clone(),
                now.steady_ms,
                now.steady_ms + now.timers.lease_ms.0 as i64,
            )
            .await?
        {
            return Ok(Movement::InDoubt);
        }
        let movement = backend.refund(claim, &refund).await;
        let state = match movement {
            Movement::Settled { .. } => RefundState::Done,
            Movement::Refused { .. } => RefundState::Refused,
            Movement::NotSent | Movement::InDoubt | Movement::Pending { .. } => {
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
        Ok(movement)
    }

    pub(crate) async fn finish_refunds(&self) -> Result<(), Unavailable> {
        let finish = |refund: Refund| async move {
            let Some(claim) = self.store.get(refund.settlement).await? else { return Ok(()) };
            if !self.take_turn(&claim.network, claim.id, Asker::Reconcile).await {
                return Ok(());
            }
            self.drive_refund(&claim, refund).await.map(drop)
        };
        let idle = self.store.idle_refunds(self.now().steady_ms, BATCH).await?;
        futures_util::future::join_all(idle.into_iter().map(finish)).await.into_iter().collect()
    }
}
