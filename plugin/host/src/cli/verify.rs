//! `farebox verify`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::table;

#[derive(clap::Args)]
pub struct Verify {
    /// The data folder
    #[arg(long, value_name = "DIR", default_value = "farebox-data")]
    data: PathBuf,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let folder = self.data.display();
        ensure!(
            self.data.join("ledger.db").exists(),
            "{folder} holds no ledger; name the data folder with --data"
        );
        let report = farebox_audit::audit_folder(&self.data)
            .with_context(|| format!("cannot read the stores in {folder}"))?;
        let mut shown = serde_json::to_value(&report)?;
        if !self.json {
            shown.as_object_mut().and_then(|members| members.shift_remove("examples"));
            report.examples.iter().for_each(|example| eprintln!("{}", table::printable(example)));
        }
        table::print(&shown, &[], self.json)?;
        ensure!(report.mismatches == 0, "the books do not agree");
        Ok(())
    }
}
