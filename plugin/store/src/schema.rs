//! A store's name and its migrations. Its format is the number of migrations that it has had.

use std::path::{Path, PathBuf};

use super::{Conn, SqlError, SqlResult, StoreError};

/// One step, in each engine's SQL.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// The two files of this name in the crate's `migrations/sqlite` and `migrations/postgres`.
#[macro_export]
macro_rules! migration {
    ($name:literal) => {
        $crate::Migration {
            sqlite: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations/sqlite/", $name)),
            postgres: include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/migrations/postgres/",
                $name
            )),
        }
    };
}

/// A store's name and its migrations, oldest first.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    pub app: &'static str,
    pub migrations: &'static [Migration],
    pub absorbs: Option<&'static Absorbed>,
    /// Whether a [`crate::Memo`] reads it, so that replicas must hear of each change.
    pub has_memos: bool,
}

/// A store of earlier releases whose rows have moved into another.
#[derive(Debug)]
pub struct Absorbed {
    pub schema: Schema,
    /// The format of the other store that has tables for them.
    pub into_format: u32,
    /// Copies them from `farebox_<app>`, in the transaction that makes those tables.
    pub copy: Migration,
    /// A query of the other store that gives a row if this one must exist.
    pub is_needed: &'static str,
}

impl Absorbed {
    /// Refuses to go on without a store that other rows refer to.
    pub(crate) fn check_not_needed(&self, db: Conn<'_>) -> SqlResult<()> {
        let missing = |_| {
            let app = self.schema.app;
            Err(SqlError::Failed(format!(
                "the {app} store is missing; put it back, or restore a backup"
            )))
        };
        db.one(self.is_needed, [], |_| Ok(()))?.map_or(Ok(()), missing)
    }
}

impl Schema {
    pub const fn new(app: &'static str, migrations: &'static [Migration]) -> Self {
        Self { app, migrations, absorbs: None, has_memos: false }
    }

    pub const fn with_memos(self) -> Self {
        Self { has_memos: true, ..self }
    }

    /// Where the store's database is in a data folder.
    pub fn path(&self, data_dir: &Path) -> PathBuf {
        data_dir.join(format!("{}.db", self.app))
    }

    /// The migrations that a store of format `found` lacks, each with the format that it leaves.
    pub(crate) fn pending(self, found: u32) -> SqlResult<impl Iterator<Item = (u32, Migration)>> {
        let known = self.migrations.len();
        let pending = self.migrations.get(found as usize..).ok_or_else(|| {
            SqlError::Failed(format!(
                "a newer Farebox wrote this store (format {found}; this one reads up to {known})"
            ))
        })?;
        Ok((found + 1..).zip(pending.iter().copied()))
    }

    pub(crate) fn error(&self, cause: impl ToString) -> StoreError {
        StoreError { app: self.app, cause: cause.to_string() }
    }
}
