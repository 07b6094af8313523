//! The error reasons that the specification prints.

/// Why a payment is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    InsufficientFunds,
    NotYetValid,
    Expired,
    ValueMismatch,
    BadSignature,
    RecipientMismatch,
    InvalidNetwork,
    InvalidPayload,
    InvalidRequirements,
    InvalidScheme,
    InvalidVersion,
    InvalidTransactionState,
}

impl Reason {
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
    pub message: &'static str,
}

impl Broken {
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
