//! Pure types and codecs: money, EVM and Solana payments, and the messages of each dialect.
//!
//! Nothing here does I/O or reads a clock, and it calls no other Farebox crate. Without its
//! default features it has only amounts, header names and messages.

#![warn(missing_docs)]

pub mod accept_payment;
#[cfg(feature = "signatures")]
pub mod bot_auth;
#[cfg(feature = "signatures")]
pub mod eip1559;
#[cfg(feature = "signatures")]
pub mod eip3009;
#[cfg(feature = "signatures")]
pub mod evm;
pub mod headers;
pub mod json;
pub mod money;
#[cfg(feature = "signatures")]
pub mod networks;
#[cfg(feature = "signatures")]
pub mod payment_auth;
#[cfg(feature = "signatures")]
pub mod permit2;
pub mod problem;
#[cfg(feature = "signatures")]
pub mod quote_token;
#[cfg(feature = "signatures")]
pub mod settlement_id;
#[cfg(feature = "signatures")]
pub mod shares;
#[cfg(feature = "signatures")]
pub mod sign_in;
#[cfg(feature = "signatures")]
pub mod solana;
#[cfg(feature = "signatures")]
pub mod transfer;
pub mod x402;

#[cfg(feature = "signatures")]
pub use alloy_primitives::{Address, B256, U256};
pub use money::{Usd, signed_usd};
#[cfg(feature = "signatures")]
pub use settlement_id::SettlementId;

/// The CAIP-2 id of the built-in ledger.
pub const LEDGER_NETWORK: &str = "eip155:36963";
/// The name of the card rail, in a listing's `rails` and as a receipt's network.
pub const STRIPE: &str = "stripe";
/// The name in a listing's `rails` for crawlers, who pay from the ledger.
pub const CRAWLER: &str = "crawler";
/// The name of the scheme by which an API key alone pays on the ledger.
pub const AUTO_PAY: &str = "autoPay";
