//! The `payload` of a payment, in either scheme and on any family of chain.

use serde::{Deserialize, Serialize};

pub use crate::x402::Broken;
use crate::{
    SettlementId,
    eip3009::{self, SignedTransfer},
    networks::Family,
    permit2::SignedPermit,
    solana,
    x402::{self, Malformed, PaymentPayload, Requirements},
};

/// No blockhash lasts this long.
const SOLANA_LIFE_MS: i64 = 180_000;

/// A signer whose clock is this far ahead of ours is waited for.
pub const MAX_CLOCK_LEAD_MS: i64 = 5_000;

/// A signed transfer, read but not yet verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Transfer {
    /// `exact` on an EVM network.
    Evm(SignedTransfer),
    /// `upto` on an EVM network.
    Permit(Box<SignedPermit>),
    /// `exact` on Solana.
    #[serde(skip)]
    Solana(solana::Payment),
}

impl Transfer {
    /// None if the scheme or the network is of another kind.
    pub fn read(payment: &PaymentPayload) -> Result<Option<Self>, Malformed> {
        let PaymentPayload { accepted, payload, .. } = payment;
        Ok(Some(match (accepted.scheme.as_str(), Family::of_network(&accepted.network)) {
            (x402::EXACT, Some(Family::Evm)) => {
                Self::Evm(SignedTransfer::from_payload(payload)?.normalised(accepted))
            }
            (x402::EXACT, Some(Family::Solana)) => {
                Self::Solana(solana::Payment::from_payload(payload)?)
            }
            (x402::UPTO, Some(Family::Evm)) => Self::Permit(SignedPermit::read(payment)?.into()),
            _ => return Ok(None),
        }))
    }

    /// The same transfer, as `terms` would settle it. Only a permit can settle for less.
    pub fn drawing(self, terms: &Requirements) -> Result<Self, Broken> {
        match self {
            Self::Permit(permit) => permit.drawing(terms).map(|it| Self::Permit(it.into())),
            whole => Ok(whole),
        }
    }

    /// The address that pays and its signature, on an EVM network.
    pub fn evm_signer(&self) -> Option<(crate::Address, &[u8])> {
        match self {
            Self::Evm(transfer) => Some((transfer.authorization.from, &transfer.signature)),
            Self::Permit(permit) => Some((permit.from, &permit.signature)),
            Self::Solana(_) => None,
        }
    }

    /// The id of this payment.
    pub fn settlement_id(&self) -> SettlementId {
        match self {
            Self::Evm(transfer) => transfer.settlement_id(),
            Self::Permit(permit) => permit.settlement_id(),
            Self::Solana(payment) => SettlementId(payment.message_hash()),
        }
    }

    /// A hash of all that the payer supplied, signatures included.
    pub fn digest(&self) -> [u8; 32] {
        match self {
            Self::Evm(transfer) => transfer.digest(),
            Self::Permit(permit) => permit.digest(),
            Self::Solana(payment) => payment.digest(),
        }
    }

    /// The address that pays. It is empty for a Solana transaction that holds no transfer.
    pub fn payer(&self) -> String {
        match self {
            Self::Evm(transfer) => transfer.authorization.from.to_string(),
            Self::Permit(permit) => permit.from.to_string(),
            Self::Solana(payment) => payment
                .transfer()
                .map(|transfer| transfer.authority.to_string())
                .unwrap_or_default(),
        }
    }

    /// The nonce or, on Solana, the hash of the message.
    pub fn nonce(&self) -> String {
        match self {
            Self::Evm(transfer) => transfer.authorization.nonce.to_string(),
            Self::Permit(permit) => crate::B256::from(permit.permit.nonce).to_string(),
            Self::Solana(payment) => crate::B256::new(payment.message_hash()).to_string(),
        }
    }

    /// Checks that it pays exactly `terms`. On Solana that includes the signatures.
    pub fn check_terms(&self, terms: &Requirements) -> Result<(), Broken> {
        match self {
            Self::Evm(transfer) => transfer.check_terms(terms),
            Self::Permit(permit) => permit.check_terms(terms),
            Self::Solana(payment) => payment.check(terms),
        }
    }

    /// Checks that it is valid now, and for `margin_secs` more. Only a chain knows that of a Solana
    /// transaction.
    pub fn check_time(&self, now_secs: u64, margin_secs: u64) -> Result<(), Broken> {
        match self {
            Self::Evm(transfer) => transfer.check_time(now_secs, margin_secs),
            Self::Permit(permit) => permit.check_time(now_secs, margin_secs),
            Self::Solana(_) => Ok(()),
        }
    }

    /// When it starts to be valid.
    pub fn begins_ms(&self) -> i64 {
        match self {
            Self::Evm(transfer) => in_ms(transfer.authorization.validAfter),
            Self::Permit(permit) => in_ms(permit.permit.witness.validAfter),
            Self::Solana(_) => 0,
        }
    }

    /// When it stops being valid, at the latest, if it is valid at `now_ms`.
    pub fn expires_ms(&self, now_ms: i64) -> i64 {
        match self {
            Self::Evm(transfer) => in_ms(transfer.authorization.validBefore),
            Self::Permit(permit) => in_ms(permit.permit.deadline),
            Self::Solana(_) => now_ms + SOLANA_LIFE_MS,
        }
    }

    /// Whether the payer's own key signed it, once [`Self::check_terms`] has passed. If not, only
    /// a smart wallet's contract can vouch for it.
    pub fn is_signed_by_key(&self, terms: &Requirements) -> bool {
        match self {
            Self::Evm(transfer) => {
                eip3009::domain(terms).and_then(|domain| transfer.recover(&domain))
                    == Some(transfer.authorization.from)
            }
            Self::Permit(permit) => permit.is_signed_by_key(&terms.network),
            Self::Solana(_) => true,
        }
    }
}

fn in_ms(unix_secs: crate::U256) -> i64 {
    unix_secs.saturating_to::<i64>().saturating_mul(1000)
}
