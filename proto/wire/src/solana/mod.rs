//! Solana keys and transactions, and the rules of the `exact` scheme on them.

mod exact;
mod key;
mod transaction;

pub use self::{
    exact::{Payment, TokenTransfer},
    key::{Key, KeyError, Keypair, SecretError, TOKEN_PROGRAMS},
    transaction::{Instruction, Transaction},
};
