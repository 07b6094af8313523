//! An org's balance: the slots that hold it, and what one transaction does to them.

use std::collections::BTreeMap;

use farebox_wire::Usd;

use crate::rules::Account;

/// Millionths of a dollar in each account: available, pending and reserved.
pub type Amounts = [i64; 3];

/// A balance would pass what a store can hold, or go below zero.
#[derive(Debug)]
pub struct OutOfRange;

#[derive(Clone, Debug, Default)]
pub struct Balance {
    /// Each slot as it was read.
    slots: Vec<(i64, Amounts)>,
    /// The sum now, and the lowest that it has been since the slots were read.
    now: Amounts,
    lowest: Amounts,
}

/// What to do to one slot. It holds only if the slot still has what is to be taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotChange {
    pub take: Amounts,
    pub give: Amounts,
}

fn place(account: Account) -> Option<usize> {
    [Account::Available, Account::Pending, Account::Reserved].iter().position(|it| *it == account)
}

impl Balance {
    pub fn add_slot(&mut self, slot: i64, amounts: Amounts) {
        self.slots.push((slot, amounts));
        self.now = std::array::from_fn(|at| self.now[at].saturating_add(amounts[at]));
        self.lowest = self.now;
    }

    pub fn of(&self, account: Account) -> Usd {
        Usd::from_micros(place(account).map_or(0, |at| self.now[at] as u64))
    }

    pub fn add(&mut self, account: Account, micros: i64) -> Result<(), OutOfRange> {
        let Some(at) = place(account) else { return Ok(()) };
        self.now[at] =
            self.now[at].checked_add(micros).filter(|sum| *sum >= 0).ok_or(OutOfRange)?;
        self.lowest[at] = self.lowest[at].min(self.now[at]);
        Ok(())
    }

    /// Takes what brings each account to its lowest, from the slot `own` first, and gives the rest
    /// to `own`. So if every change holds, no step overdrew, whatever other replicas did meanwhile.
    pub fn changes(&self, own: i64) -> BTreeMap<i64, SlotChange> {
        let mut changes = BTreeMap::<i64, SlotChange>::new();
        let (mine, others): (Vec<_>, Vec<_>) =
            self.slots.iter().partition(|(slot, _)| *slot == own);
        for at in 0..self.now.len() {
            let read = self.slots.iter().fold(0, |sum: i64, (_, has)| sum.saturating_add(has[at]));
            let mut needed = read - self.lowest[at];
            for &&(slot, has) in mine.iter().chain(&others) {
                let take = needed.min(has[at]);
                if take > 0 {
                    changes.entry(slot).or_default().take[at] = take;
                    needed -= take;
                }
            }
            if self.now[at] > self.lowest[at] {
                changes.entry(own).or_default().give[at] = self.now[at] - self.lowest[at];
            }
        }
        changes
    }
}
