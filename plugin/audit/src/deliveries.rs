//! What handlers really served against what was paid for. Only a witness of the handlers, such as
//! the simulation, can supply this; the stores do not know it.

use std::collections::BTreeMap;

use rusqlite::{Connection, Result};

use crate::{Report, name};

/// One run of a handler whose answer began with a status below 400.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub id: [u8; 32],
    pub served: Served,
    /// The process that served it crashed before the rail had acknowledged its report.
    pub cut_off_by_crash: bool,
}

/// What the buyer was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    Goods,
    Redirect,
    /// A body that broke off on our side.
    Broken,
}

#[derive(Default)]
struct Tally {
    goods: u64,
    /// Those of the goods that no crash excuses.
    unexcused: u64,
    last: Option<Served>,
    /// It was paid for, or is on record as a debt.
    paid: bool,
    /// It bought a redirect that was worth the price, whatever came of the target.
    earned: bool,
}

/// Checks settled stores against `deliveries`, which are in the order that they happened. Returns
/// how many a crash left unrecorded, and so unpaid.
pub fn check_deliveries(
    rail: &Connection,
    deliveries: &[Delivery],
    report: &mut Report,
) -> Result<u64> {
    let mut tallies = BTreeMap::<[u8; 32], Tally>::new();
    for Delivery { id, served, cut_off_by_crash } in deliveries {
        let tally = tallies.entry(*id).or_default();
        tally.goods += u64::from(*served == Served::Goods);
        tally.unexcused += u64::from(*served == Served::Goods && !cut_off_by_crash);
        tally.last = Some(*served);
    }
    let sql = "SELECT id, earned FROM settlements
               WHERE bill IS NULL AND (payment = 'cleared' OR (on_credit AND delivery = 'delivered'))";
    for row in rail.prepare(sql)?.query_map([], |row| row.try_into())? {
        let (id, earned) = row?;
        let tally = tallies.entry(id).or_default();
        (tally.paid, tally.earned) = (true, earned);
    }
    let mut unrecorded = 0;
    for (id, tally) in tallies {
        let problem = match tally {
            Tally { last: None, .. } => "it was paid for and never delivered",
            Tally { paid: true, goods: 0, last: Some(Served::Broken), earned: false, .. } => {
                "it was charged for an answer that broke off on our side"
            }
            Tally { unexcused: 2.., .. } => "one payment was delivered more than once",
            Tally { unexcused: 1, paid: false, .. } => "it was delivered and not paid for",
            Tally { goods, paid, .. } => {
                unrecorded += goods.saturating_sub(paid.into());
                continue;
            }
        };
        report.mismatch(format!("{}: {problem}", name(&id)));
    }
    Ok(unrecorded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_needs_the_goods_or_a_last_redirect_and_never_a_broken_answer() {
        let rail = Connection::open_in_memory().unwrap();
        rail.execute_batch(
            "CREATE TABLE settlements AS SELECT zeroblob(32) AS id, 'cleared' AS payment,
             'delivered' AS delivery, 0 AS on_credit, 0 AS earned, NULL AS bill",
        )
        .unwrap();
        for (runs, problem) in [
            (&[Served::Broken, Served::Redirect, Served::Goods][..], None),
            (&[Served::Redirect], None),
            (&[Served::Broken], Some("broke off")),
            (&[Served::Redirect, Served::Broken], Some("broke off")),
            (&[Served::Goods, Served::Goods], Some("more than once")),
            (&[], Some("never delivered")),
        ] {
            let run = |&served| Delivery { id: [0; 32], served, cut_off_by_crash: false };
            let mut report = Report::default();
            check_deliveries(&rail, &runs.iter().map(run).collect::<Vec<_>>(), &mut report)
                .unwrap();
            assert_eq!(report.mismatches, u64::from(problem.is_some()), "{runs:?}");
            assert!(report.examples.iter().zip(problem).all(|(found, text)| found.contains(text)));
        }
    }
}
