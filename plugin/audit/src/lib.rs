//! The auditor: it checks the ledger's rows and the metering app's against each other, and against
//! the rail's.
//!
//! It reads SQL and shares no code with the apps, so that it cannot share their mistakes. It never
//! writes to a store, and is sound while the server runs.
//!
//! All of it is internal to Farebox. Others use `farebox verify`.

mod books;
mod deliveries;
mod meters;
mod payments;
mod returns;

use std::{collections::BTreeMap, path::Path};

use rusqlite::{Connection, OpenFlags, Result};
use serde::Serialize;

pub use self::deliveries::{Delivery, Served, check_deliveries};

/// The apps whose stores an audit reads.
pub const STORES: [&str; 2] = ["ledger", "metering"];
const MAX_EXAMPLES: usize = 20;

/// What an audit found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub entries: u64,
    /// How many payments stand at each ending: `refused`, `covered`, `delivered`, `redeemable`,
    /// `refunded`, `owed`, or `open` for one that is still on its way.
    pub payments: BTreeMap<&'static str, u64>,
    /// How many purchases of credits, and how many calls to models.
    pub grants: u64,
    pub debts: u64,
    pub mismatches: u64,
    /// The first mismatches, in words.
    pub examples: Vec<String>,
}

impl Report {
    pub fn mismatch(&mut self, what: String) {
        self.mismatches += 1;
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(what);
        }
    }

    /// Records a mismatch for each row of `sql`, which selects what is wrong as text.
    fn none_of(&mut self, db: &Connection, problem: &str, sql: &str) -> Result<()> {
        let mut statement = db.prepare(sql)?;
        for subject in statement.query_map([], |row| row.get::<_, String>(0))? {
            self.mismatch(format!("{}: {problem}", subject?));
        }
        Ok(())
    }
}

/// Audits the stores in a data folder.
pub fn audit_folder(data_dir: &Path) -> Result<Report> {
    let open =
        |name| Connection::open_with_flags(data_dir.join(name), OpenFlags::SQLITE_OPEN_READ_ONLY);
    let metering = data_dir.join("metering.db").exists().then(|| open("metering.db"));
    audit(&open("ledger.db")?, metering.transpose()?.as_ref())
}

/// Audits the money store, which has the ledger's rows and the rail's, and the metering app's store.
///
/// The two cannot be read at one instant. States only move forward, so the metering app is checked
/// against an earlier view of the rail for what it must have, and a later one for what it may.
pub fn audit(money: &Connection, metering: Option<&Connection>) -> Result<Report> {
    let mut report = Report::default();
    let earlier = snapshot(money)?;
    let metering = metering.map(snapshot).transpose()?;
    for table in ["settlements", "transfers"] {
        let sql = format!(
            "SELECT 'x402_' || lower(hex(id)) FROM {table} NOT INDEXED GROUP BY id HAVING count(*) > 1"
        );
        report.none_of(&earlier, &format!("it is in {table} more than once"), &sql)?;
    }
    books::check(&earlier, &mut report)?;
    payments::check_claims(&earlier, &mut report)?;
    payments::check_transfers(&earlier, &mut report)?;
    returns::check_claims(&earlier, &mut report)?;
    returns::check_ledger(&earlier, &mut report)?;
    if let Some(metering) = &metering {
        meters::check_claims(&earlier, metering, &mut report)?;
        drop(earlier);
        meters::check_records(metering, &*snapshot(money)?, &mut report)?;
    }
    Ok(report)
}

fn snapshot(db: &Connection) -> Result<rusqlite::Transaction<'_>> {
    let transaction = db.unchecked_transaction()?;
    // A transaction takes its view at its first read.
    transaction.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    Ok(transaction)
}

fn name(id: &[u8]) -> String {
    id.iter().fold("x402_".into(), |text, byte| format!("{text}{byte:02x}"))
}
