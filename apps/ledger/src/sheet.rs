//! A working copy of the rows that one transaction touches. The store fills it, the rules change it,
//! and the store writes the changes back.

use std::collections::BTreeMap;

use farebox_wire::{SettlementId, Usd};

use crate::{
    balance::{Balance, OutOfRange},
    rules::{Account, Funding, Maximum, Movement, State, Token, Transfer},
};

/// A transfer's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Booked {
    pub seq: i64,
    pub state: State,
}

/// Why a transfer was left as it was.
#[derive(Debug, PartialEq, Eq)]
pub enum Unbooked {
    NoFunds,
    /// It has ended another way, or a balance would be out of range.
    Impossible,
}

#[derive(Default)]
pub struct Sheet {
    pub(crate) balances: BTreeMap<String, Balance>,
    /// The unspent tokens that may fund its transfers, and the `seq` of each that has been spent.
    pub(crate) tokens: BTreeMap<SettlementId, Token>,
    pub(crate) spent_tokens: Vec<i64>,
    /// Values of `seq` for new transfers.
    pub(crate) free_seqs: std::vec::IntoIter<i64>,
    /// The transfers that are new, and the state of each that is new or changed.
    pub(crate) new_transfers: BTreeMap<i64, Transfer>,
    pub(crate) states: BTreeMap<i64, State>,
    /// Each with the `seq` of its cause.
    pub(crate) movements: Vec<(i64, Movement)>,
}

impl From<OutOfRange> for Unbooked {
    fn from(_: OutOfRange) -> Self {
        Self::Impossible
    }
}

impl Sheet {
    /// Brings a transfer to `state`, holding it first if it is not `booked`. After
    /// [`Unbooked::Impossible`] the sheet must not be saved.
    pub fn bring(
        &mut self,
        transfer: &Transfer,
        booked: Option<Booked>,
        state: State,
    ) -> Result<Booked, Unbooked> {
        let seq = match booked {
            Some(booked) if booked.state == state => return Ok(booked),
            Some(booked) => booked.seq,
            None => {
                self.fund(transfer)?;
                let seq = self.free_seqs.next().ok_or(Unbooked::Impossible)?;
                self.new_transfers.insert(seq, transfer.clone());
                seq
            }
        };
        let movements = transfer.movements(booked.map(|booked| booked.state), state);
        for movement in movements.ok_or(Unbooked::Impossible)? {
            self.book(seq, movement)?;
        }
        self.states.insert(seq, state);
        Ok(Booked { seq, state })
    }

    pub fn reserve(&mut self, maximum: Maximum<'_>) -> Result<(), Unbooked> {
        if self.available(maximum.org) < maximum.amount {
            return Err(Unbooked::NoFunds);
        }
        Ok(self.book(maximum.claim, maximum.reserve())?)
    }

    pub fn release(&mut self, maximum: Maximum<'_>) -> Result<(), Unbooked> {
        Ok(self.book(maximum.claim, maximum.release())?)
    }

    /// A token that covers a new transfer is spent, back into the balance.
    fn fund(&mut self, new: &Transfer) -> Result<(), Unbooked> {
        match new.funding {
            Funding::Outside => Ok(()),
            Funding::Balance if self.available(&new.payer) >= new.amount => Ok(()),
            Funding::Balance => Err(Unbooked::NoFunds),
            Funding::Token => match self.tokens.remove(&new.id) {
                Some(token) if token.org == new.payer && token.value >= new.amount => {
                    Ok(self.spend(&token)?)
                }
                _ => Err(Unbooked::NoFunds),
            },
        }
    }

    pub fn available(&self, org: &str) -> Usd {
        self.balances.get(org).map_or(Usd::ZERO, |balance| balance.of(Account::Available))
    }

    /// What each org on the sheet can spend.
    pub fn into_funds(self) -> impl Iterator<Item = (String, Usd)> {
        self.balances.into_iter().map(|(org, balance)| (org, balance.of(Account::Available)))
    }

    /// Whether `org` can spend `count` times `each`.
    pub(crate) fn covers(&self, org: &str, each: Usd, count: usize) -> bool {
        u128::from(each.micros()) * count as u128 <= self.available(org).micros().into()
    }

    pub(crate) fn spend(&mut self, token: &Token) -> Result<(), OutOfRange> {
        self.spent_tokens.push(token.seq);
        self.book(token.seq, token.release())
    }

    pub(crate) fn book(&mut self, source: i64, movement: Movement) -> Result<(), OutOfRange> {
        let micros = i64::try_from(movement.amount.micros()).map_err(|_| OutOfRange)?;
        for ((org, account), gain) in [(&movement.from, -micros), (&movement.to, micros)] {
            self.balances.entry(org.clone()).or_default().add(*account, gain)?;
        }
        self.movements.push((source, movement));
        Ok(())
    }
}
