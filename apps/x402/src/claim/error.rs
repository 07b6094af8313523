//! The ways in which the flow ends without serving.

use farebox_kit::{ApiError, db::StoreError};
use farebox_plane::{
    Unavailable,
    rail::{BILL_PAID, Refusal},
};
use farebox_wire::{
    SettlementId,
    transfer::Broken,
    x402::{Malformed, Reason},
};

use super::Claim;

/// Why a step did not go on to the next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum FlowError {
    /// Another request changed the claim first. Look again.
    Raced,
    /// A store or a peer did not answer.
    Down(Unavailable),
    /// The credential cannot be decoded, whatever the listing costs.
    Malformed(Malformed),
    /// The payment cost nothing and never will, so the buyer may sign another.
    Invalid(Invalid),
    /// No new challenge, because a client would answer one by paying again.
    Refused(Box<Refusal>),
}

/// What is wrong with a well-formed payment.
#[derive(Clone, Debug)]
pub struct Invalid {
    pub(crate) reason: String,
    pub(crate) message: &'static str,
    pub(crate) payment_response: Option<String>,
}

pub const SPENT: &str = "payment_spent";
const KEY_REUSED: &str = "idempotency_key_reused";

impl Invalid {
    /// For a repeat of a request whose answer was not kept.
    pub(crate) fn not_kept() -> Self {
        let message =
            "you have paid for this, and it was sent to you; no copy was kept to send again";
        Self { reason: SPENT.into(), message, payment_response: None }
    }
}

impl FlowError {
    /// Whether the credential has paid already, for this request or for another.
    pub(crate) fn is_used_up(&self) -> bool {
        matches!(self, Self::Refused(refusal) if [SPENT, KEY_REUSED].contains(&refusal.reason.as_str()))
    }

    pub fn invalid(reason: Reason, message: &'static str) -> Self {
        Self::rejected(reason.as_str(), message)
    }

    /// Like [`Self::invalid`], for a reason that a facilitator or a scheme has of its own.
    pub fn rejected(reason: &str, message: &'static str) -> Self {
        Self::Invalid(Invalid { reason: reason.to_owned(), message, payment_response: None })
    }

    /// The backend will not move this claim's money.
    pub(crate) fn declined(claim: &Claim, reason: &str) -> Self {
        let message = match reason == Reason::InsufficientFunds.as_str() {
            true => "the payer's balance does not cover the price; nothing was charged",
            false => "the settlement was refused; nothing was charged",
        };
        Self::Invalid(Invalid {
            reason: reason.to_owned(),
            message,
            payment_response: Some(claim.refusal_response(reason)),
        })
    }

    pub fn refused(status: u32, reason: &str, message: &str) -> Self {
        Self::Refused(Box::new(Refusal {
            status,
            reason: reason.into(),
            message: message.into(),
            ..Refusal::default()
        }))
    }

    pub(crate) fn unknown_scheme() -> Self {
        Self::invalid(Reason::InvalidScheme, "this scheme is not offered")
    }

    pub(crate) fn unknown_network() -> Self {
        Self::invalid(Reason::InvalidNetwork, "this network is not offered")
    }

    pub(crate) fn bad_quote(message: &'static str) -> Self {
        Self::rejected("invalid_quote", message)
    }

    pub(crate) fn unpayable(why: &str) -> Self {
        Self::refused(503, "unknown_payee", why).retry_after(60)
    }

    pub(crate) fn not_for_sale() -> Self {
        Self::refused(
            403,
            "not_for_sale",
            "the operator has stopped this listing's sales; nothing was charged",
        )
    }

    pub(crate) fn in_flight() -> Self {
        Self::refused(409, "payment_in_flight", "this payment is being served by another request")
            .retry_after(1)
    }

    pub(crate) fn spent(id: SettlementId) -> Self {
        Self::refused(402, SPENT, "this payment has been used; ask again without it for new terms")
            .naming(id)
    }

    pub(crate) fn bill_paid(id: SettlementId) -> Self {
        let message = "this has been paid already, and is being recorded; nothing more was charged";
        Self::refused(409, BILL_PAID, message).naming(id).retry_after(1)
    }

    pub(crate) fn key_reused() -> Self {
        Self::refused(409, KEY_REUSED, "this idempotency key was used for a different request")
    }

    pub(crate) fn in_doubt(claim: &Claim) -> Self {
        let message = "a payment for this request has no outcome yet; retry, and it will be charged at most once";
        let error = Self::refused(503, "payment_in_doubt", message).naming(claim.id).retry_after(2);
        error.amend(|refusal| refusal.tx_hash = claim.progress.tx_hash.clone())
    }

    pub(crate) fn naming(self, id: SettlementId) -> Self {
        self.amend(|refusal| refusal.settlement_id = Some(id.to_string()))
    }

    pub(crate) fn retry_after(self, seconds: u32) -> Self {
        self.amend(|refusal| refusal.retry_after_secs = Some(seconds))
    }

    pub(crate) fn amend(mut self, change: impl FnOnce(&mut Refusal)) -> Self {
        if let Self::Refused(refusal) = &mut self {
            change(refusal);
        }
        self
    }

    pub(crate) fn into_refusal(self) -> Refusal {
        match self {
            Self::Refused(refusal) => *refusal,
            Self::Malformed(malformed) => {
                Self::refused(400, malformed.reason.as_str(), &malformed.detail).into_refusal()
            }
            Self::Raced => Self::in_flight().into_refusal(),
            Self::Down(outage) => Self::from(ApiError::from(outage)).into_refusal(),
            Self::Invalid(invalid) => {
                Self::refused(402, &invalid.reason, invalid.message).into_refusal()
            }
        }
    }
}

impl From<Unavailable> for FlowError {
    fn from(outage: Unavailable) -> Self {
        Self::Down(outage)
    }
}

impl From<StoreError> for FlowError {
    fn from(error: StoreError) -> Self {
        Self::Down(error.into())
    }
}

impl From<Broken> for FlowError {
    fn from(broken: Broken) -> Self {
        Self::rejected(broken.reason, broken.message)
    }
}

impl From<Malformed> for FlowError {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl From<ApiError> for FlowError {
    fn from(error: ApiError) -> Self {
        Self::refused(error.status.as_u16().into(), &error.body.error, &error.body.message)
            .amend(|refusal| refusal.retry_after_secs = error.retry_after_secs)
    }
}
