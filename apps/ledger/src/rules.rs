//! The rules of money. They are pure: a store reads what they ask for, and writes what they decide,
//! in one transaction.

use farebox_kit::stored_enum;
use farebox_wire::{SettlementId, Usd};

stored_enum! {
    /// Only `Pending` ever changes, so a late message cannot revive a transfer.
    pub enum State {
        Pending = "pending",
        Posted = "posted",
        Voided = "voided",
        Refused = "refused",
    }
}

stored_enum! {
    pub enum Account {
        Available = "available",
        Pending = "pending",
        /// The other side of a deposit. It has no balance row, and goes negative.
        Outside = "outside",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub available: Usd,
    pub pending: Usd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub id: SettlementId,
    pub state: State,
    pub payer: String,
    pub payee: String,
    pub amount: Usd,
    pub listing: String,
    pub created_ms: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deposit {
    pub reference: String,
    pub org: String,
    pub amount: Usd,
    pub actor: String,
    pub created_ms: i64,
}

#[derive(Debug)]
pub struct AuditRecord {
    pub kind: String,
    pub reference: String,
    pub actor: String,
    pub beneficiary: String,
    pub amount: Usd,
    pub created_ms: i64,
}

/// A debit and the equal credit: two entries.
#[derive(Debug)]
pub struct Movement {
    pub cause: &'static str,
    pub from: (String, Account),
    pub to: (String, Account),
    pub amount: Usd,
    pub audit: Option<AuditRecord>,
}

#[derive(Debug)]
pub enum Order {
    Hold(Transfer),
    Post(SettlementId),
    Void(SettlementId, i64),
}

/// The row to write, and the money to move with it.
#[derive(Debug)]
pub struct Posting {
    pub transfer: Transfer,
    pub movement: Option<Movement>,
}

impl Order {
    pub fn id(&self) -> SettlementId {
        match self {
            Self::Hold(Transfer { id, .. }) | Self::Post(id) | Self::Void(id, _) => *id,
        }
    }

    /// The org whose available balance [`Order::decide`] needs.
    pub fn spender(&self) -> Option<&str> {
        match self {
            Self::Hold(transfer) => Some(&transfer.payer),
            _ => None,
        }
    }

    /// The orgs whose balances it can change.
    pub fn parties<'a>(&'a self, known: Option<&'a Transfer>) -> impl Iterator<Item = &'a str> {
        let (payer, payee) = match (self, known) {
            (Self::Hold(transfer), _) | (Self::Void(..), Some(transfer)) => {
                (Some(&transfer.payer), Some(&transfer.payee))
            }
            (_, known) => (None, known.map(|transfer| &transfer.payee)),
        };
        payer.into_iter().chain(payee).map(String::as_str)
    }

    /// What the order does to the `known` transfer of its id. None means that nothing changes.
    pub fn decide(self, known: Option<Transfer>, available: Usd) -> Option<Posting> {
        let (transfer, state, movement) = match (self, known) {
            (Self::Hold(new), None) if new.amount > available => (new, State::Refused, None),
            (Self::Hold(new), None) => {
                let movement = new.hold();
                (new, State::Pending, Some(movement))
            }
            (Self::Post(_), Some(held)) if held.state == State::Pending => {
                let movement = held.release("post", &held.payee);
                (held, State::Posted, Some(movement))
            }
            (Self::Void(..), Some(held)) if held.state == State::Pending => {
                let movement = held.release("void", &held.payer);
                (held, State::Voided, Some(movement))
            }
            (Self::Void(id, now_ms), None) => {
                (Transfer::tombstone(id, now_ms), State::Voided, None)
            }
            _ => return None,
        };
        Some(Posting { transfer: Transfer { state, ..transfer }, movement })
    }
}

impl Transfer {
    fn tombstone(id: SettlementId, created_ms: i64) -> Self {
        let [payer, payee, listing] = Default::default();
        Self { id, state: State::Voided, payer, payee, amount: Usd::ZERO, listing, created_ms }
    }

    fn hold(&self) -> Movement {
        let audit = AuditRecord {
            kind: "x402.settlement".into(),
            reference: self.id.to_string(),
            actor: self.payer.clone(),
            beneficiary: self.payee.clone(),
            amount: self.amount,
            created_ms: self.created_ms,
        };
        let (from, to) =
            ((self.payer.clone(), Account::Available), (self.payee.clone(), Account::Pending));
        Movement { cause: "hold", from, to, amount: self.amount, audit: Some(audit) }
    }

    fn release(&self, cause: &'static str, to: &str) -> Movement {
        let (from, to) =
            ((self.payee.clone(), Account::Pending), (to.to_owned(), Account::Available));
        Movement { cause, from, to, amount: self.amount, audit: None }
    }
}

impl Deposit {
    pub fn movement(&self) -> Movement {
        let audit = AuditRecord {
            kind: "ledger.deposit".into(),
            reference: self.reference.clone(),
            actor: self.actor.clone(),
            beneficiary: self.org.clone(),
            amount: self.amount,
            created_ms: self.created_ms,
        };
        let (from, to) =
            ((String::new(), Account::Outside), (self.org.clone(), Account::Available));
        Movement { cause: "deposit", from, to, amount: self.amount, audit: Some(audit) }
    }
}
