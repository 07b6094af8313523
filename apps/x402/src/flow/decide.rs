//! The operator's decisions on payments that need a person. Each is stored with who made it.

use farebox_kit::{ApiError, clock::rfc3339};
use farebox_wire::x402::Reason;

use super::{Flow, money::event_of};
use crate::{
    backend::MoneyOutcome,
    claim::{
        Claim,
        error::FlowError,
        remark::{Remark, RemarkKind},
        state::{DeliveryState, PaymentState},
    },
    store::Change,
};

fn not_in_doubt() -> ApiError {
    ApiError::conflict("this payment is not in doubt: it is already decided, or is being served")
}

fn failed(error: FlowError) -> ApiError {
    match error {
        FlowError::Down(outage) => outage.into(),
        _ => not_in_doubt(),
    }
}

impl Flow {
    /// Records that a payment in doubt was paid in `tx_hash` or, with none, that it never was.
    pub async fn record_finding(
        &self,
        claim: Claim,
        tx_hash: Option<String>,
        remark: Remark,
    ) -> Result<Claim, ApiError> {
        let progress = &claim.progress;
        if self.is_local(&claim)
            || progress.payment != PaymentState::Dispatched
            || progress.delivery == DeliveryState::Leased
        {
            return Err(not_in_doubt());
        }
        let is_proved = match self.ways.backend(&claim.network) {
            Ok(backend) => backend.check_finding(&claim, tx_hash.as_deref()).await?,
            Err(_) => false,
        };
        if !is_proved {
            self.check_possible(&claim, tx_hash.as_ref()).await?;
        }
        let outcome = match tx_hash {
            Some(_) => MoneyOutcome::Settled { tx_hash, response: None },
            None => {
                MoneyOutcome::Refused { reason: Reason::InvalidTransactionState.as_str().into() }
            }
        };
        let (event, also) = (
            event_of(&claim, outcome, None),
            Change { remark: Some(remark.into()), ..Change::default() },
        );
        self.advance_with(claim, event, also).await.map_err(failed)
    }

    /// One transaction can pay many, so a hash that the backend itself has named for the claim passes.
    async fn check_possible(
        &self,
        claim: &Claim,
        tx_hash: Option<&String>,
    ) -> Result<(), ApiError> {
        let named = claim.progress.tx_hash.as_ref();
        match tx_hash {
            None if self.now().wall_ms < claim.expires_ms => Err(ApiError::conflict(format!(
                "outcome: the money can still move until the payment expires, at {}",
                rfc3339(claim.expires_ms)
            ))),
            Some(hash) if named.is_none_or(|named| !named.eq_ignore_ascii_case(hash)) => {
                match self.store.by_transaction(hash.clone()).await?.first() {
                    Some(other) => Err(ApiError::conflict(format!(
                        "txHash: this is on record for another payment, {}",
                        other.id
                    ))),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// Takes a payment that is owed or uncollectable off the queue. It moves no money.
    pub async fn record_closing(&self, claim: &Claim, remark: Remark) -> Result<(), ApiError> {
        let is_stuck = match (claim.progress.payment, claim.progress.delivery) {
            (PaymentState::Owed, _) => claim.progress.refunded < claim.charge(),
            states => states == (PaymentState::Refused, DeliveryState::Delivered),
        };
        if !is_stuck {
            return Err(ApiError::conflict(
                "outcome: only a payment that is owed or uncollectable can be closed",
            ));
        }
        let remarks = self.store.remarks(claim.id).await?;
        if let Some(earlier) = remarks.iter().find(|it| it.kind == RemarkKind::Closed) {
            return Err(ApiError::conflict(format!(
                "already decided: {} closed it",
                earlier.actor
            )));
        }
        self.write(Change { remark: Some(remark.into()), ..Change::default() })
            .await
            .map_err(failed)
    }
}
