//! Copies stores from PostgreSQL into SQLite files, all from one snapshot.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use farebox_kit::{
    db::{Conn, Db, Postgres, Row, Schema, SqlResult},
    params,
};
use rusqlite::Connection;

use super::tables;

/// A row can be as large as a megabyte.
const ROWS_AT_ONCE: usize = 256;

/// Only the import that is `filling` the database may read it half done.
pub fn export(
    server: &Postgres,
    schemas: impl Iterator<Item = Schema>,
    to: &Path,
    filling: bool,
) -> Result<()> {
    let session = server.connect("ledger")?.patient()?;
    let from = Conn::Postgres(&session);
    from.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    for schema in schemas {
        let format = copy_store(from, schema, to, filling)?;
        ensure!(format.is_some() || schema.app != "ledger", "the database holds no ledger");
        if let Some(absorbed) = schema.absorbs.filter(|it| format < Some(it.into_format)) {
            copy_store(from, absorbed.schema, to, filling)?;
        }
    }
    Ok(())
}

/// Returns the store's format, if it exists.
fn copy_store(from: Conn<'_>, schema: Schema, to: &Path, filling: bool) -> Result<Option<u32>> {
    let (app, exists) = (schema.app, "SELECT 1 FROM pg_namespace WHERE nspname = $1");
    if from.one(exists, params![format!("farebox_{app}")], |_| Ok(()))?.is_none() {
        return Ok(None);
    }
    let sql = format!("SELECT version, filling IS NOT NULL FROM farebox_{app}.format");
    let (format, unfinished): (u32, bool) =
        from.one(&sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default();
    ensure!(
        filling || !unfinished,
        "a `farebox migrate` or `restore` into this database has not finished"
    );
    let migrations = schema
        .migrations
        .get(..format as usize)
        .with_context(|| format!("a newer Farebox wrote {app}'s store"))?;
    Db::open(to, Schema { migrations, ..schema })?;
    let copy = Connection::open(schema.path(to))?;
    copy.execute_batch("PRAGMA journal_mode = DELETE; PRAGMA synchronous = OFF; BEGIN")?;
    tables(&copy)?.iter().try_for_each(|table| copy_table(from, app, table, &copy))?;
    copy.execute_batch("COMMIT")?;
    drop(copy);
    File::open(schema.path(to))?.sync_all()?;
    Ok(Some(format))
}

fn copy_table(from: Conn<'_>, app: &str, table: &str, to: &Connection) -> Result<()> {
    let columns = to.prepare(&format!("SELECT * FROM {table}"))?.column_count();
    let mut insert =
        to.prepare(&format!("INSERT INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    let mut copy = |row: Row<'_>| -> SqlResult<()> {
        for column in 0..columns {
            insert.raw_bind_parameter(column + 1, row.value(column)?)?;
        }
        Ok(insert.raw_execute().map(drop)?)
    };
    from.script(&format!(
        "DECLARE {app}_{table} CURSOR FOR SELECT * FROM farebox_{app}.{table} ORDER BY 1"
    ))?;
    while from.all(&format!("FETCH {ROWS_AT_ONCE} FROM {app}_{table}"), [], &mut copy)?.len()
        == ROWS_AT_ONCE
    {}
    Ok(())
}
