//! The rules of money. They are pure: a store reads what they ask for, and writes what they decide,
//! in one transaction.

use farebox_kit::stored_enum;
use farebox_wire::{
    SettlementId, Usd,
    shares::{self, Share},
};

stored_enum! {
    /// Only `Pending` ever changes.
    pub enum State {
        Pending = "pending",
        Posted = "posted",
        Voided = "voided",
    }
}

stored_enum! {
    pub enum Account {
        Available = "available",
        Pending = "pending",
        /// Set aside for tokens, payouts and maximums.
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

/// The most that a payment can cost, which is set aside until its charge is known.
#[derive(Clone, Copy, Debug)]
pub struct Maximum<'a> {
    /// The `seq` of the rail's claim.
    pub claim: i64,
    pub org: &'a str,
    pub amount: Usd,
}

impl Maximum<'_> {
    pub fn reserve(self) -> Movement {
        let [from, to] =
            [Account::Available, Account::Reserved].map(|it| (self.org.to_owned(), it));
        Movement { cause: "authorize", from, to, amount: self.amount, audit: None }
    }

    pub fn release(self) -> Movement {
        let reserve = self.reserve();
        Movement { cause: "unauthorize", from: reserve.to, to: reserve.from, ..reserve }
    }
}

/// A payment from one org to others. It is first held, and then posted or voided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub id: SettlementId,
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

#[derive(Clone, Debug)]
pub struct AuditRecord {
    pub kind: String,
    pub reference: String,
    pub actor: String,
    pub beneficiary: String,
    pub amount: Usd,
    pub detail: Option<String>,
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

impl Transfer {
    /// Each org that it pays, and how much, the payee first.
    pub fn parts(&self) -> impl Iterator<Item = (&String, Usd)> {
        let others = self.shares.iter().map(|share| (&share.org, Usd::from_micros(share.micros)));
        [(&self.payee, shares::rest(self.amount, &self.shares))].into_iter().chain(others)
    }

    /// What takes it from one state to another, or none if nothing can. A new one has no state.
    pub fn movements(&self, from: Option<State>, to: State) -> Option<Vec<Movement>> {
        let mut movements = match from {
            None => self.hold(),
            Some(State::Pending) => Vec::new(),
            Some(ended) => return (ended == to).then(Vec::new),
        };
        movements.extend(match to {
            State::Pending => Vec::new(),
            State::Posted => self.release("post", |org| (org.to_owned(), Account::Available)),
            State::Voided => self.release("void", |_| self.source()),
        });
        Some(movements)
    }

    fn hold(&self) -> Vec<Movement> {
        let mut audit = Some(AuditRecord {
            kind: "x402.settlement".into(),
            reference: self.id.to_string(),
            actor: self.payer.clone(),
            beneficiary: self.payee.clone(),
            amount: self.amount,
            detail: None,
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
            detail: None,
            created_ms: self.created_ms,
        };
        let (from, to) =
            ((String::new(), Account::Outside), (self.org.clone(), Account::Available));
        Movement { cause: "deposit", from, to, amount: self.amount, audit: Some(audit) }
    }
}
