//! Why a node did not take a transaction, in the words of geth, reth, Besu and Nethermind.

use farebox_chain::RpcError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It has the transaction, or its nonce is used.
    None,
    /// It gave no answer, or is busy.
    Passing,
    NoGas,
    FeeTooLow,
    /// It will never take what the transaction holds.
    Content,
    /// Words that we do not know. They count as `Content` only once they have lasted.
    Unknown,
}

#[rustfmt::skip]
const WORDS: [(Objection, &[&str]); 5] = [
    (Objection::None, &["already", "\"known transaction", "nonce too low", "oldnonce"]),
    (Objection::Passing, &["nonce too high", "nonce gap", "too many", "is full", "syncing", "timeout", "timed out", "try again"]),
    (Objection::NoGas, &["insufficient funds", "insufficientfunds", "exceeds account balance"]),
    (Objection::FeeTooLow, &[
        "underpriced", "base fee", "below minimum", "below configured minimum", "feetoolow",
        "gas price too low", "fee too low",
    ]),
    (Objection::Content, &[
        "intrinsic gas", "oversized data", "transaction too large", "exceeds block gas limit",
        "gas limit too high", "gaslimitexceeded", "exceeds the configured cap",
        "transaction fee cap exceeded", "invalid sender", "forbidden sender",
    ]),
];

impl Objection {
    pub fn of(error: &RpcError) -> Self {
        let known = WORDS.iter().find(|(_, words)| error.says(words));
        match (known, error) {
            (Some((objection, _)), _) => *objection,
            (None, RpcError::Refused { .. }) => Self::Unknown,
            (None, _) => Self::Passing,
        }
    }
}
