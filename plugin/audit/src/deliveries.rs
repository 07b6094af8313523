//! What handlers really served against what was paid for. Only a witness of the handlers, such as
//! the simulation, can supply this; the stores do not know it.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result};

use crate::{Report, name};

/// One run of a handler that ended in success.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub id: [u8; 32],
    /// The process that served it crashed before the rail had acknowledged its report.
    pub cut_off_by_crash: bool,
}

/// Checks settled stores, and returns how many deliveries a crash left unrecorded, and so unpaid.
pub fn check_deliveries(
    rail: &Connection,
    deliveries: &[Delivery],
    report: &mut Report,
) -> Result<u64> {
    // For each id: deliveries in all, those that no crash excuses, and whether it was paid for, or
    // is on record as a debt.
    let mut tally = BTreeMap::<[u8; 32], (u64, u64, bool)>::new();
    for delivery in deliveries {
        let (all, unexcused, _) = tally.entry(delivery.id).or_default();
        *all += 1;
        *unexcused += u64::from(!delivery.cut_off_by_crash);
    }
    for id in rail
        .prepare("SELECT id FROM settlements WHERE payment = 'cleared' OR (on_credit AND delivery = 'delivered')")?
        .query_map([], |row| row.get(0))?
    {
        tally.entry(id?).or_default().2 = true;
    }
    let mut unrecorded = 0;
    for (id, (all, unexcused, paid)) in tally {
        match (all, unexcused, paid) {
            (0, _, _) => {
                report.mismatch(format!("{}: it was paid for and never delivered", name(&id)))
            }
            (_, 2.., _) => report
                .mismatch(format!("{}: one payment was delivered {unexcused} times", name(&id))),
            (_, 1, false) => {
                report.mismatch(format!("{}: it was delivered and not paid for", name(&id)))
            }
            _ => unrecorded += all - u64::from(paid),
        }
    }
    Ok(unrecorded)
}
