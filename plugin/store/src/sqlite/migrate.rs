//! Brings a file up to date in one transaction, so that a crash leaves it as it was.

use std::{fs, io::ErrorKind, path::Path};

use rusqlite::{Connection, TransactionBehavior};

use super::connect;
use crate::{Absorbed, Conn, Schema, SqlError, SqlResult};

const DATABASE_FILES: [&str; 3] = ["db", "db-wal", "db-shm"];
/// Earlier releases kept an index beside some stores.
const INDEX_FILES: [&str; 3] = ["index", "index-wal", "index-shm"];

/// The fields of the file's header that hold its format, and 1 once it has copied another store.
const FORMAT: &str = "user_version";
const HAS_ABSORBED: &str = "application_id";

fn pragma(connection: &Connection, name: &str) -> SqlResult<u32> {
    Ok(connection.pragma_query_value(None, name, |row| row.get(0))?)
}

/// `is_attached` says that the store which `schema` absorbs is there to be copied.
pub fn apply(connection: &mut Connection, schema: Schema, is_attached: bool) -> SqlResult<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for (format, migration) in schema.pending(pragma(&transaction, FORMAT)?)? {
        transaction.execute_batch(migration.sqlite)?;
        match schema.absorbs.filter(|absorbed| absorbed.into_format == format) {
            Some(absorbed) if is_attached => {
                transaction.execute_batch(absorbed.copy.sqlite)?;
                transaction.pragma_update(None, HAS_ABSORBED, 1)?;
            }
            Some(absorbed) => absorbed.check_not_needed(Conn::Sqlite(&transaction))?,
            None => {}
        }
        transaction.pragma_update(None, FORMAT, format)?;
    }
    Ok(transaction.commit()?)
}

/// Migrates a store in `folder`. One that it absorbs is deleted once the copy is on disk.
pub fn in_folder(connection: &mut Connection, schema: Schema, folder: &Path) -> SqlResult<()> {
    let reached = |absorbed: &&Absorbed| absorbed.into_format as usize <= schema.migrations.len();
    let Some(absorbed) = schema.absorbs.filter(reached) else {
        return apply(connection, schema, false);
    };
    let (former, name) = (absorbed.schema.path(folder), format!("farebox_{}", absorbed.schema.app));
    if pragma(connection, FORMAT)? < absorbed.into_format && former.exists() {
        tracing::info!(from = absorbed.schema.app, into = schema.app, "merging two stores");
        apply(&mut connect(&former)?, absorbed.schema, false)?;
        connection.execute("ATTACH ? AS ?", (former.to_string_lossy(), &name))?;
        apply(connection, schema, true)?;
        connection.execute("DETACH ?", [&name])?;
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    } else {
        apply(connection, schema, false)?;
    }
    if former.exists() && pragma(connection, HAS_ABSORBED)? == 0 {
        let former = former.display();
        return Err(SqlError::Failed(format!(
            "it was upgraded without {former}; restore a backup that has both"
        )));
    }
    remove(&former, &[DATABASE_FILES, INDEX_FILES].concat())?;
    remove(&schema.path(folder), &INDEX_FILES)
}

fn remove(path: &Path, endings: &[&str]) -> SqlResult<()> {
    endings.iter().try_for_each(|ending| match fs::remove_file(path.with_extension(ending)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(SqlError::failed(error)),
        _ => Ok(()),
    })
}
