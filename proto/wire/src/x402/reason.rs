//! The error reasons that the specification prints.

/// Why a payment is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The payer holds less than the amount.
    InsufficientFunds,
    /// The authorization's `validAfter` is still to come.
    NotYetValid,
    /// Its `validBefore` is too near, or past.
    Expired,
    /// It is for another amount than the price.
    ValueMismatch,
    /// It is not signed by its payer.
    BadSignature,
    /// It pays another address than the terms name.
    RecipientMismatch,
    /// The network is not one that is offered.
    InvalidNetwork,
    /// The payment is malformed.
    InvalidPayload,
    /// The terms are malformed, or are not those that were offered.
    InvalidRequirements,
    /// The scheme is not one that is offered.
    InvalidScheme,
    /// The version of x402 is not one that is read.
    InvalidVersion,
    /// The transaction failed, or would fail.
    InvalidTransactionState,
}

impl Reason {
    /// The reason as it is on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::InsufficientFunds => "insufficient_funds",
            Self::NotYetValid => "invalid_exact_evm_payload_authorization_valid_after",
            Self::Expired => "invalid_exact_evm_payload_authorization_valid_before",
            Self::ValueMismatch => "invalid_exact_evm_payload_authorization_value_mismatch",
            Self::BadSignature => "invalid_exact_evm_payload_signature",
            Self::RecipientMismatch => "invalid_exact_evm_payload_recipient_mismatch",
            Self::InvalidNetwork => "invalid_network",
            Self::InvalidPayload => "invalid_payload",
            Self::InvalidRequirements => "invalid_payment_requirements",
            Self::InvalidScheme => "invalid_scheme",
            Self::InvalidVersion => "invalid_x402_version",
            Self::InvalidTransactionState => "invalid_transaction_state",
        }
    }
}

/// A rule that a well-formed payment breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Broken {
    /// In the words of x402.
    pub reason: &'static str,
    /// The rule that was broken, for people.
    pub message: &'static str,
}

impl Broken {
    /// A broken rule that has one of the specification's reasons.
    pub const fn new(reason: Reason, message: &'static str) -> Self {
        Self { reason: reason.as_str(), message }
    }

    #[cfg(feature = "signatures")]
    pub(crate) fn unless(
        holds: bool,
        reason: &'static str,
        message: &'static str,
    ) -> Result<(), Self> {
        holds.then_some(()).ok_or(Self { reason, message })
    }
}
