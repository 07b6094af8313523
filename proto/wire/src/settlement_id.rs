//! The one key of a payment: in the rail's store and on every money write.

use std::{fmt, str::FromStr};

use alloy_primitives::{Address, B256, hex, keccak256};

/// Printed as `x402_` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SettlementId(pub [u8; 32]);

/// The text is not a settlement id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a settlement id is x402_ and 64 hex digits")]
pub struct SettlementIdError;

impl SettlementId {
    /// The keccak-256 of the 20 address bytes followed by the 32 nonce bytes.
    pub fn of(from: Address, nonce: B256) -> Self {
        Self(keccak256([from.as_slice(), nonce.as_slice()].concat()).0)
    }

    /// The id of a credential of some other `kind`, from what makes it unique. What is hashed is
    /// longer than an address and a nonce, so no x402 payment can have the same id.
    pub fn of_kind(kind: &str, unique: &[u8]) -> Self {
        Self(keccak256([keccak256(kind), keccak256(unique)].concat()).0)
    }

    /// The id of the payment by a PaymentIntent, from the nonce of its quote.
    pub fn of_intent(nonce: &str) -> Self {
        Self::of_kind("stripe intent", nonce.as_bytes())
    }

    /// The id of the one payment that a crawler's token can make.
    pub fn of_crawler_token(token: &str) -> Self {
        Self::of_kind("crawler token", token.as_bytes())
    }
}

impl FromStr for SettlementId {
    type Err = SettlementIdError;

    fn from_str(text: &str) -> Result<Self, SettlementIdError> {
        let digits = text.trim().strip_prefix("x402_").ok_or(SettlementIdError)?;
        hex::decode_to_array(digits).map(Self).map_err(|_| SettlementIdError)
    }
}

impl fmt::Display for SettlementId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "x402_{}", hex::encode(self.0))
    }
}

impl fmt::Debug for SettlementId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
