//! The rules of money. They are pure: a store reads what they ask for, and writes what they decide,
//! in one transaction.

use farebox_kit::stored_enum;
use farebox_wire::{
    SettlementId, Usd,
    shares::{self, Share},
};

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
/// Set aside for tokens and payouts.
Reserved = "reserved",
/// The other side of a deposit, a card payment or a payout. It has no balance row, and goes negative.
        Outside = "outside",
    }
}

stored_enum! {
    /// Where a transfer's money comes from.
    pub enum Funding {
        Balance = "balance",
        Token = "token",
        Outside = "outside",
    }
}

/// An unspent crawler token.
#[derive(Clone, Debug)]
pub struct Token {
    pub seq: i64,
    pub org: String,
    pub value: Usd,
}

impl Token {
    pub fn reserve(&self) -> Movement {
        let (from, to) =
            ((self.org.clone(), Account::Available), (self.org.clone(), Account::Reserved));
        Movement { cause: "reserve", from, to, amount: self.value, audit: None }
    }

    pub fn release(&self) -> Movement {
        let reserve = self.reserve();
        Movement { cause: "release", from: reserve.to, to: reserve.from, ..reserve }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub available: Usd,
    pub pending: Usd,
    pub reserved: Usd,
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
    pub funding: Funding,
    /// What goes to others than the payee.
    pub shares: Vec<Share>,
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
pub enum TransferStep {
    Hold(Transfer),
    Post(SettlementId),
    Void(SettlementId, i64),
}

/// The row to write, and the money to move with it.
#[derive(Debug)]
pub struct Posting {
    pub transfer: Transfer,
    pub movements: Vec<Movement>,
}

impl TransferStep {
    pub fn id(&self) -> SettlementId {
        match self {
            Self::Hold(Transfer { id, .. }) | Self::Post(id) | Self::Void(id, _) => *id,
        }
    }

    /// The orgs whose balances it can change.
    pub fn parties<'a>(&'a self, known: Option<&'a Transfer>) -> impl Iterator<Item = &'a str> {
        let transfer = if let Self::Hold(new) = self { Some(new) } else { known };
        let payer =
            transfer.filter(|_| !matches!(self, Self::Post(_))).map(|transfer| &transfer.payer);
        payer
            .into_iter()
            .chain(transfer.into_iter().flat_map(Transfer::parts).map(|(org, _)| org))
            .map(String::as_str)
    }

    /// What the order does to the `known` transfer of its id. None means that nothing changes.
    /// `available` is what can fund a new one.
    pub fn decide(self, known: Option<Transfer>, available: Usd) -> Option<Posting> {
        let (movements, state, transfer) = match (self, known) {
            (Self::Hold(new), None) if new.amount > available => (Vec::new(), State::Refused, new),
            (Self::Hold(new), None) => (new.hold(), State::Pending, new),
            (Self::Post(_), Some(held)) if held.state == State::Pending => (
                held.release("post", |org| (org.to_owned(), Account::Available)),
                State::Posted,
                held,
            ),
            (Self::Void(..), Some(held)) if held.state == State::Pending => {
                (held.release("void", |_| held.source()), State::Voided, held)
            }
            (Self::Void(id, now_ms), None) => {
                (Vec::new(), State::Voided, Transfer::tombstone(id, now_ms))
            }
            _ => return None,
        };
        Some(Posting { transfer: Transfer { state, ..transfer }, movements })
    }
}

impl Transfer {
    fn tombstone(id: SettlementId, created_ms: i64) -> Self {
        let [payer, payee, listing] = Default::default();
        Self {
            id,
            state: State::Voided,
            payer,
            payee,
            amount: Usd::ZERO,
            listing,
            created_ms,
            funding: Funding::Balance,
            shares: Vec::new(),
        }
    }

    /// Each org that it pays, and how much, the payee first.
    pub fn parts(&self) -> impl Iterator<Item = (&String, Usd)> {
        let others = self.shares.iter().map(|share| (&share.org, Usd::from_micros(share.micros)));
        [(&self.payee, shares::rest(self.amount, &self.shares))].into_iter().chain(others)
    }

    fn hold(&self) -> Vec<Movement> {
        let mut audit = Some(AuditRecord {
            kind: "x402.settlement".into(),
            reference: self.id.to_string(),
            actor: self.payer.clone(),
            beneficiary: self.payee.clone(),
            amount: self.amount,
            created_ms: self.created_ms,
        });
        let credit = |(org, amount): (&String, Usd)| Movement {
            cause: "hold",
            from: self.source(),
            to: (org.clone(), Account::Pending),
            amount,
            audit: audit.take(),
        };
        self.parts().map(credit).collect()
    }

    pub fn source(&self) -> (String, Account) {
        (
            self.payer.clone(),
            if self.funding == Funding::Outside { Account::Outside } else { Account::Available },
        )
    }

    fn release(
        &self,
        cause: &'static str,
        to: impl Fn(&str) -> (String, Account),
    ) -> Vec<Movement> {
        let release = |(org, amount): (&String, Usd)| Movement {
            cause,
            from: (org.clone(), Account::Pending),
            to: to(org),
            amount,
            audit: None,
        };
        self.parts().map(release).collect()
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
