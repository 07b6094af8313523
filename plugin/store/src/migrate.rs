//! Brings a store up to date. Its format is the number of migrations that it has had.

use rusqlite::{Connection, TransactionBehavior};

use super::{Schema, SqlError, SqlResult, dialect};

/// The migrations that a store of format `found` lacks, each with the format that it leaves.
pub fn pending(schema: Schema, found: u32) -> SqlResult<impl Iterator<Item = (u32, &'static str)>> {
    let known = schema.migrations.len();
    let pending = schema.migrations.get(found as usize..).ok_or_else(|| {
        SqlError(format!(
            "a newer Farebox wrote this store (format {found}; this one reads up to {known})"
        ))
    })?;
    Ok((found + 1..).zip(pending.iter().copied()))
}

pub fn sqlite(connection: &mut Connection, schema: Schema) -> SqlResult<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (version, sql) in pending(schema, found)? {
        transaction.execute_batch(&dialect::sqlite_migration(sql))?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    Ok(transaction.commit()?)
}
