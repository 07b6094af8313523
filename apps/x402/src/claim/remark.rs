//! What is on record about a payment besides its state.

use farebox_kit::stored_enum;
use farebox_wire::SettlementId;

stored_enum! {
    pub enum RemarkKind {
        /// An attempt did not serve the buyer.
        Failed = "failed",
        /// The operator found that the money had moved.
        Settled = "settled",
        /// The operator found that it never had.
        Refused = "refused",
        /// The operator took a payment that is owed or uncollectable off the queue.
        Closed = "closed",
    }
}

#[derive(Clone)]
pub struct Remark {
    pub settlement: SettlementId,
    pub kind: RemarkKind,
    /// The name and the id of the operator's key. A failure has none.
    pub actor: String,
    pub detail: String,
    pub created_ms: i64,
}
