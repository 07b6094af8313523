//! Asks a facilitator to settle, and finds out what really became of the payment.

use std::time::Duration;

use farebox_chain::{Fate, NONCE_USED};
use farebox_wire::transfer::Transfer;
use tokio::time::sleep;

use super::{
    ChainBackend,
    evidence::{ChainPayment, Evidence},
    facilitator::SettleVerdict,
    reasons::usual,
};
use crate::{backend::MoneyOutcome, claim::Claim};

const POLL: Duration = Duration::from_millis(300);

impl ChainBackend {
    /// None without an RPC. A node that fails knows nothing.
    async fn fate(&self, case: &ChainPayment) -> Option<Fate> {
        let (chain, seen) = self.chain().zip(case.evidence.seen)?;
        let (named, now_ms) = (case.named.lock().clone(), self.context.clock.wall_ms());
        let fate = chain.fate(&case.transfer, seen, named.as_deref(), now_ms).await;
        Some(fate.unwrap_or_else(|error| {
            tracing::warn!(network = self.config.id, cause = %error, "cannot read the chain");
            Fate::Unconfirmed
        }))
    }

    /// Sends a payment for the first time. A permit's buyer may have cancelled it or drawn on it while
    /// being served, and once we have sent it that cannot be told from a node that lags.
    pub(super) async fn send(&self, case: &ChainPayment) -> MoneyOutcome {
        if let (Transfer::Permit(_), Some(chain)) = (&case.transfer, self.chain())
            && let Ok(None) = chain.sight(&case.transfer, self.context.clock.wall_ms()).await
        {
            return match self.fate(case).await {
                Some(paid @ Fate::Paid { .. }) => outcome_of(paid),
                _ => MoneyOutcome::Refused { reason: NONCE_USED.into() },
            };
        }
        self.ask(case, true).await
    }

    /// Asks `/settle`, and checks the answer. On a later ask a stranger's refusal proves nothing,
    /// since it may be refusing a payment that it has already sent.
    async fn ask(&self, case: &ChainPayment, first: bool) -> MoneyOutcome {
        let Evidence { request, verified_payer, .. } = &case.evidence;
        let own = case.evidence.own && self.facilitator.is_own;
        let refusal =
            match self.facilitator.settle(request, &case.terms, verified_payer.as_deref()).await {
                SettleVerdict::Settled { transaction, response } => {
                    return self.confirm_success(case, transaction, response).await;
                }
                SettleVerdict::NotSent if first => return MoneyOutcome::NotSent,
                SettleVerdict::Refused { reason } if first || own => Some(reason),
                SettleVerdict::Unclear(Some(named)) => {
                    *case.named.lock() = Some(named);
                    None
                }
                _ => None,
            };
        // Someone else may have sent it first.
        match (self.fate(case).await, refusal) {
            (Some(Fate::Unspent) | None, Some(reason)) => {
                MoneyOutcome::Refused { reason: usual(&reason).into() }
            }
            (fate, _) => fate.map_or(MoneyOutcome::InDoubt, outcome_of),
        }
    }

    async fn confirm_success(
        &self,
        case: &ChainPayment,
        named: String,
        response: Option<String>,
    ) -> MoneyOutcome {
        *case.named.lock() = Some(named.clone());
        // Our own facilitator has read the chain already.
        let read = async || if self.facilitator.is_own { None } else { self.fate(case).await };
        while let Some(fate) = read().await {
            match fate {
                Fate::Paid { transaction } if transaction.eq_ignore_ascii_case(&named) => break,
                Fate::Unspent | Fate::Unconfirmed => sleep(POLL).await,
                decided => return outcome_of(decided),
            }
        }
        MoneyOutcome::Settled { tx_hash: Some(named), response }
    }

    pub(super) async fn look_into(
        &self,
        claim: &Claim,
        case: &ChainPayment,
        wanted: bool,
    ) -> MoneyOutcome {
        let now_ms = self.context.clock.wall_ms();
        // A payment can be on chain only once, so asking again is safe. It stops being useful a
        // while after the payment has expired.
        let worth_asking = match self.fate(case).await {
            Some(Fate::Unspent) => wanted,
            Some(known) => return outcome_of(known),
            None => {
                self.facilitator.is_own
                    || !case.had_expired(
                        claim,
                        now_ms - self.context.config.x402.refund_window_ms.0 as i64,
                    )
            }
        };
        if worth_asking { self.ask(case, false).await } else { MoneyOutcome::InDoubt }
    }
}

fn outcome_of(fate: Fate) -> MoneyOutcome {
    match fate {
        Fate::Paid { transaction } => {
            MoneyOutcome::Settled { tx_hash: Some(transaction), response: None }
        }
        Fate::Dead { reason } => MoneyOutcome::Refused { reason: reason.into() },
        Fate::Unspent | Fate::Unconfirmed => MoneyOutcome::InDoubt,
    }
}
