//! Pure types and codecs: money, EVM and Solana payments, and the x402 version 2 messages.
//!
//! Nothing here does I/O or reads a clock, and it calls no other Farebox crate.

pub mod accept_payment;
pub mod bot_auth;
pub mod eip1559;
pub mod eip3009;
pub mod evm;
pub mod json;
pub mod money;
pub mod networks;
pub mod payment_auth;
pub mod quote_token;
pub mod settlement_id;
pub mod shares;
pub mod sign_in;
pub mod solana;
pub mod transfer;
pub mod x402;

pub use alloy_primitives::{Address, B256, U256};
pub use money::Usd;
pub use settlement_id::SettlementId;

/// The CAIP-2 id of the built-in ledger.
pub const LEDGER_NETWORK: &str = "eip155:36963";
/// The name of the card rail, in a listing's `rails` and as a receipt's network.
pub const STRIPE: &str = "stripe";
/// The name in a listing's `rails` for crawlers, who pay from the ledger.
pub const CRAWLER: &str = "crawler";
