//! Refuses stores that have lost records. They would sell again what has been spent.

use std::path::Path;

use anyhow::{Result, bail};
use farebox_kit::{
    db::{Conn, Db, Postgres},
    params,
};

use super::{kept_in, schemas};

/// In the order in which a first start creates them. Each exists if any that follows it does.
const IN_ORDER: [&str; 5] = ["iam", "ledger", "wallets", "marketplace", "metering"];

const ADVICE: &str = "Put back what is missing, with the server stopped, or run `farebox restore` \
    into a new place. To go on without what was lost, run `farebox backup` on these stores and \
    restore that: payments that were signed before a restore no longer pay. With no ledger and no \
    backup, start afresh in a new place.";

fn first_missing(exists: impl Fn(&str) -> bool) -> Option<&'static str> {
    let last = IN_ORDER.iter().rposition(|app| exists(app))?;
    IN_ORDER[..last].iter().copied().find(|app| !exists(app))
}

pub fn check_folder(folder: &Path) -> Result<()> {
    let kept = kept_in(folder);
    let missing = first_missing(|app| kept.iter().any(|schema| schema.app == app));
    let mut losses = Vec::from_iter(missing.map(|app| format!("{app}.db is missing")));
    for schema in schemas().filter(|schema| Some(schema.app) != missing) {
        losses.extend(Db::loss(folder, schema)?);
    }
    if !losses.is_empty() {
        bail!("{} has lost records: {}. {ADVICE}", folder.display(), losses.join("; "));
    }
    Ok(())
}

/// It blocks.
pub fn check_database(server: &Postgres) -> Result<()> {
    let session = server.connect("ledger")?;
    let db = Conn::Postgres(&session);
    let sql = "SELECT schemaname::text FROM pg_tables WHERE tablename = $1";
    let kept: Vec<String> = db.all(sql, params!["format"], |row| row.get(0))?;
    let exists = |app: &str| kept.contains(&format!("farebox_{app}"));
    // No store follows the last, but the claims for its bills do. The query fails on a new database.
    let is_billed = || {
        let sql = "SELECT 1 FROM settlements WHERE bill IS NOT NULL AND payment != 'refused' AND payment != 'covered' LIMIT 1";
        db.one(sql, [], |_| Ok(())).is_ok_and(|found| found.is_some())
    };
    let last = Some("metering").filter(|app| !exists(app) && is_billed());
    if let Some(app) = first_missing(exists).or(last) {
        bail!("the database has lost records: the schema farebox_{app} is missing. {ADVICE}");
    }
    Ok(())
}
