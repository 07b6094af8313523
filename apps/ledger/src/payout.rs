//! The rule of a payout: its money is set aside when it is asked for, and then leaves or goes back.

use farebox_kit::stored_enum;
use farebox_wire::Usd;

use crate::rules::{Account, AuditRecord, Movement};

stored_enum! {
    /// Only `Requested` ever changes.
    pub enum PayoutState {
        Requested = "requested",
        Paid = "paid",
        Rejected = "rejected",
    }
}

#[derive(Clone)]
pub struct Payout {
    pub id: String,
    pub org: String,
    pub reference: String,
    pub amount: Usd,
    pub destination: String,
    pub state: PayoutState,
    pub note: Option<String>,
    pub created_ms: i64,
    pub decided_ms: Option<i64>,
}

impl Payout {
    /// What moves as it comes to its present state.
    pub fn movement(&self, actor: &str) -> Movement {
        let own = |account| (self.org.clone(), account);
        let (cause, from, to) = match self.state {
            PayoutState::Requested => ("request", own(Account::Available), own(Account::Reserved)),
            PayoutState::Paid => {
                ("payout", own(Account::Reserved), (String::new(), Account::Outside))
            }
            PayoutState::Rejected => ("reject", own(Account::Reserved), own(Account::Available)),
        };
        let audit = AuditRecord {
            kind: format!("ledger.payout.{}", self.state.as_str()),
            reference: self.id.clone(),
            actor: actor.to_owned(),
            beneficiary: self.org.clone(),
            amount: self.amount,
            detail: self.note.clone(),
            created_ms: self.decided_ms.unwrap_or(self.created_ms),
        };
        Movement { cause, from, to, amount: self.amount, audit: Some(audit) }
    }
}
