//! A refund by the payee, and the rule for adding one to a payment.

use farebox_kit::stored_enum;
use farebox_wire::{SettlementId, Usd};

const MAX_REFUNDS: usize = 100;

stored_enum! {
    /// Only `Pending` ever changes. A refused refund frees its amount and its ref.
    pub enum RefundState {
        Pending = "pending",
        Done = "done",
        Refused = "refused",
    }
}

#[derive(Clone, Debug)]
pub struct Refund {
    pub id: String,
    pub settlement: SettlementId,
    pub reference: String,
    pub amount: Usd,
    pub state: RefundState,
    /// The seller's transaction on a chain.
    pub tx_hash: Option<String>,
    pub created_ms: i64,
    /// Until then one request or pass is moving its money.
    pub lease_until_ms: i64,
}

impl Refund {
    /// Whether it can be added to the `earlier` refunds of a payment of `paid`. None of those is refused.
    pub fn admit(&self, paid: Usd, earlier: &[Self]) -> RefundAdmission {
        let left = Usd::from_micros(
            paid.micros().saturating_sub(earlier.iter().map(|refund| refund.amount.micros()).sum()),
        );
        match earlier.iter().find(|refund| refund.reference == self.reference) {
            Some(known) => RefundAdmission::Known(known.clone()),
            None if self.amount > left => RefundAdmission::Refused(format!(
                "amount: only {left} USD of this payment is left to refund"
            )),
            None if earlier.len() >= MAX_REFUNDS => {
                RefundAdmission::Refused(format!("a payment can have {MAX_REFUNDS} refunds"))
            }
            None => RefundAdmission::New,
        }
    }
}

/// Whether a refund may be stored.
pub enum RefundAdmission {
    New,
    /// An earlier refund has the same ref.
    Known(Refund),
    Refused(String),
}
