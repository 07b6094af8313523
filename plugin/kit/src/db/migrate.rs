//! Brings a database up to date. `user_version` counts the migrations that it has had.

use rusqlite::{Connection, TransactionBehavior};

#[derive(Debug, thiserror::Error)]
pub enum MigrateError {
    #[error("a newer Farebox wrote this store (format {found}; this one reads up to {known})")]
    Newer { found: u32, known: usize },
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
}

pub fn run(connection: &mut Connection, migrations: &[&str]) -> Result<(), MigrateError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = migrations.len();
    let pending = migrations.get(found as usize..).ok_or(MigrateError::Newer { found, known })?;
    for (version, sql) in (found + 1..).zip(pending) {
        transaction.execute_batch(sql)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    Ok(transaction.commit()?)
}
