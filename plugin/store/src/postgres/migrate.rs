//! Brings a schema up to date in one transaction, while other replicas that are starting wait.

use super::{Postgres, Session};
use crate::{Absorbed, Conn, Schema, SqlError, SqlResult, params};

/// The format of an absorbed store, which no release opens.
const ABSORBED_FORMAT: u32 = 1_000_000;

impl Postgres {
    /// Returns a session without deadlines, and what the store is being filled from, if anything.
    /// It blocks.
    pub fn migrate(&self, schema: Schema) -> SqlResult<(Session, Option<String>)> {
        let session = self.connect(schema.app)?.patient()?;
        let db = Conn::Postgres(&session);
        db.script("BEGIN")?;
        let filling = apply(db, schema)?;
        db.script("COMMIT")?;
        Ok((session, filling))
    }
}

fn apply(db: Conn<'_>, schema: Schema) -> SqlResult<Option<String>> {
    db.script(&format!(
        "SELECT pg_advisory_xact_lock(hashtext('farebox_{0}'));
         CREATE SCHEMA IF NOT EXISTS farebox_{0}; SET LOCAL search_path = farebox_{0};
         CREATE TABLE IF NOT EXISTS format AS SELECT 0::bigint AS version, 0::bigint AS generation, NULL::text AS filling",
        schema.app
    ))?;
    let found =
        db.one("SELECT version, filling FROM format", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let (found, filling) = found.ok_or_else(|| SqlError::failed("the format table is empty"))?;
    for (format, migration) in schema.pending(found)? {
        // Every write takes a weaker lock on this table, so none is under way.
        db.script("LOCK format IN EXCLUSIVE MODE")?;
        db.script(migration.postgres)?;
        if let Some(absorbed) = schema.absorbs.filter(|absorbed| absorbed.into_format == format) {
            absorb(db, absorbed, schema)?;
        }
        db.run("UPDATE format SET version = $1", params![format])?;
    }
    Ok(filling)
}

/// Leaves only the former store's `format`, so that a replica of an earlier release can neither use
/// the store nor create it afresh.
fn absorb(db: Conn<'_>, absorbed: &Absorbed, into: Schema) -> SqlResult<()> {
    let name = format!("farebox_{}", absorbed.schema.app);
    let sql = "SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables
        WHERE schemaname = $1 AND tablename != 'format'";
    let tables = || Ok::<_, SqlError>(db.one(sql, params![&name], |row| row.get(0))?.flatten());
    let Some::<String>(_) = tables()? else { return absorbed.check_not_needed(db) };
    tracing::info!(from = absorbed.schema.app, into = into.app, "merging two stores");
    apply(db, absorbed.schema)?;
    db.script(&format!(
        "LOCK format IN EXCLUSIVE MODE; UPDATE format SET version = {ABSORBED_FORMAT};
         SET LOCAL search_path = farebox_{}",
        into.app
    ))?;
    db.script(absorbed.copy.postgres)?;
    db.script(&format!("DROP TABLE {}", tables()?.unwrap_or_default()))
}
