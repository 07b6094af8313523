//! `farebox verify`, `backup`, `restore` and `migrate`. Each ends with an audit.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use farebox::Stores;

use super::table;

const REPORT_EVERY: Duration = Duration::from_secs(1);

#[derive(clap::Subcommand)]
pub enum StoresCommand {
    /// Audit the stores, running or stopped, and exit 1 on a mismatch
    Verify(Common),
    /// Copy the stores as they are at one instant, while they serve
    Backup {
        /// A new folder for the copy
        to: PathBuf,
        #[command(flatten)]
        common: Common,
    },
    /// Fill a new data folder, or the config's empty database, from a backup
    Restore {
        /// The folder that `farebox backup` made
        from: PathBuf,
        #[command(flatten)]
        common: Common,
    },
    /// Move a stopped server's SQLite stores to the config's PostgreSQL; run it again to resume
    Migrate(Common),
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    stores: Stores,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl StoresCommand {
    /// It blocks.
    pub fn run(self) -> Result<()> {
        let mut reported: Option<Instant> = None;
        let mut progress = |table: &str, done, total| {
            if done == total || reported.is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
                eprintln!("{table}: {done} of {total} rows");
                reported = (done < total).then(Instant::now);
            }
        };
        let (report, json) = match self {
            Self::Verify(common) => (common.stores.verify()?, common.json),
            Self::Backup { to, common } => (common.stores.backup(&to)?, common.json),
            Self::Restore { from, common } => {
                (common.stores.restore(&from, &mut progress)?, common.json)
            }
            Self::Migrate(common) => (common.stores.migrate(&mut progress)?, common.json),
        };
        let mut shown = serde_json::to_value(&report)?;
        if !json {
            shown.as_object_mut().and_then(|members| members.shift_remove("examples"));
            report.examples.iter().for_each(|example| eprintln!("{}", table::printable(example)));
        }
        table::print(&shown, &[], json)?;
        ensure!(report.mismatches == 0, "the books do not agree");
        Ok(())
    }
}
