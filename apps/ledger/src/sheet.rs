//! A working copy of the rows that some orders touch. A store fills it, the rules change it, and the
//! store writes the changes back, all in one transaction.

use std::collections::{BTreeMap, BTreeSet};

use farebox_wire::{SettlementId, Usd};

use crate::rules::{
    Account, AuditRecord, Balance, Funding, Movement, State, Token, Transfer, TransferStep,
};

#[derive(Default)]
pub struct Sheet {
    /// Each with its `seq`.
    pub transfers: BTreeMap<SettlementId, (i64, Transfer)>,
    pub balances: BTreeMap<String, Balance>,
    /// The `seq` of the newest transfer.
    pub newest: i64,
    pub changed: BTreeSet<SettlementId>,
    /// The unspent tokens that the orders name.
    pub tokens: BTreeMap<SettlementId, Token>,
    /// The `seq` of each that has been spent since.
    pub spent_tokens: Vec<i64>,
    /// Each with the `seq` of its cause.
    pub movements: Vec<(i64, Movement)>,
}

/// A balance would pass what a store can hold, or go below zero.
#[derive(Debug)]
pub struct OutOfRange;

impl Sheet {
    /// The orgs whose balances `orders` can change, once their transfers are on the sheet.
    pub fn parties<'a>(&'a self, orders: &'a [TransferStep]) -> BTreeSet<&'a str> {
        let mut parties = BTreeSet::new();
        for order in orders {
            parties.extend(order.parties(self.transfers.get(&order.id()).map(|(_, known)| known)));
        }
        parties
    }

    /// Returns the transfer's state, if it has one.
    pub fn execute(&mut self, order: TransferStep) -> Result<Option<State>, OutOfRange> {
        let id = order.id();
        let (seq, known) = self.transfers.get(&id).cloned().unzip();
        let before = known.as_ref().map(|known| known.state);
        let available = match &order {
            TransferStep::Hold(new) if known.is_none() => self.funds_for(new)?,
            _ => Usd::ZERO,
        };
        let Some(posting) = order.decide(known, available) else { return Ok(before) };
        let (seq, state) = (seq.unwrap_or(self.newest + 1), posting.transfer.state);
        self.newest = self.newest.max(seq);
        posting.movements.into_iter().try_for_each(|movement| self.book(seq, movement))?;
        self.transfers.insert(id, (seq, posting.transfer));
        self.changed.insert(id);
        Ok(Some(state))
    }

    /// What can fund a new transfer. A token that covers it is spent, back into the balance.
    fn funds_for(&mut self, new: &Transfer) -> Result<Usd, OutOfRange> {
        match new.funding {
            Funding::Outside => Ok(new.amount),
            Funding::Balance => {
                Ok(self.balances.get(&new.payer).map_or(Usd::ZERO, |balance| balance.available))
            }
            Funding::Token => match self.tokens.remove(&new.id) {
                Some(token) if token.org == new.payer && token.value >= new.amount => {
                    self.spend(&token).map(|()| token.value)
                }
                _ => Ok(Usd::ZERO),
            },
        }
    }

    /// Whether `org` can spend `count` times `each`.
    pub fn covers(&self, org: &str, each: Usd, count: usize) -> bool {
        self.balances.get(org).is_some_and(|balance| {
            u128::from(each.micros()) * count as u128 <= balance.available.micros().into()
        })
    }

    pub fn spend(&mut self, token: &Token) -> Result<(), OutOfRange> {
        self.spent_tokens.push(token.seq);
        self.book(token.seq, token.release())
    }

    pub fn book(&mut self, source: i64, movement: Movement) -> Result<(), OutOfRange> {
        let micros = i64::try_from(movement.amount.micros()).map_err(|_| OutOfRange)?;
        for ((org, account), gain) in [(&movement.from, -micros), (&movement.to, micros)] {
            if *account == Account::Outside {
                continue;
            }
            let balance = self.balances.entry(org.clone()).or_default();
            let held = match account {
                Account::Pending => &mut balance.pending,
                Account::Reserved => &mut balance.reserved,
                _ => &mut balance.available,
            };
            let sum =
                (held.micros() as i64).checked_add(gain).and_then(|sum| u64::try_from(sum).ok());
            *held = Usd::from_micros(sum.ok_or(OutOfRange)?);
        }
        self.movements.push((source, movement));
        Ok(())
    }

    pub fn audit_records(&self) -> impl Iterator<Item = &AuditRecord> {
        self.movements.iter().filter_map(|(_, movement)| movement.audit.as_ref())
    }
}
