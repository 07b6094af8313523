//! Which of an account's debts to ask for. One that is too small to be worth a transaction on a chain
//! waits, until it and others to the same listing add up to enough.

use farebox_wire::Usd;

use crate::call::Call;

/// The debts for the next payment, oldest first, out of `owed`, which is in that order. With
/// `takes_any`, those below the `floor` are due too.
///
/// A debt is never asked for in two different sets: only small ones are joined, and they stay joined.
pub fn next(owed: &[Call], floor: Usd, takes_any: bool) -> Vec<&Call> {
    let is_small = |call: &&Call| call.paid_with.is_none() && call.cost() < floor;
    if let Some(first) = owed.iter().find(|call| !is_small(call)) {
        let is_with_it =
            |call: &&Call| call.id == first.id || call.paid_with.as_ref() == Some(&first.id);
        return owed.iter().filter(is_with_it).collect();
    }
    let mut listings: Vec<_> = owed.iter().map(|call| &call.listing).collect();
    listings.sort_unstable();
    listings.dedup();
    let owed_to =
        |listing: &String| owed.iter().filter(|call| call.listing == *listing).collect::<Vec<_>>();
    listings
        .into_iter()
        .map(owed_to)
        .find(|calls| takes_any || total(calls) >= floor)
        .unwrap_or_default()
}

pub fn total(calls: &[&Call]) -> Usd {
    Usd::from_micros(calls.iter().map(|call| call.cost().micros()).sum())
}
