//! Runs statements on either engine. They are written once, with `?` or `?1` for parameters.

use std::error::Error;

use rusqlite::{Connection, params_from_iter};

use super::{Row, Value, postgres::Session};

/// A statement failed. It never quotes a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SqlError(pub String);

pub type SqlResult<T> = Result<T, SqlError>;

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        Self(match error.as_db_error() {
            Some(error) => error.message().to_owned(),
            None => error.source().map_or(error.to_string(), ToString::to_string),
        })
    }
}

/// A connection, for the length of a read or a write. Its calls block.
#[derive(Clone, Copy)]
pub enum Conn<'a> {
    Sqlite(&'a Connection),
    Postgres(&'a Session),
}

impl Conn<'_> {
    /// Runs a statement, and returns how many rows it changed.
    pub fn run<'v>(self, sql: &str, params: impl AsRef<[Value<'v>]>) -> SqlResult<usize> {
        self.execute(sql, &[params], false)
    }

    /// Reads the row of a statement that gives one at most.
    pub fn one<'v, T>(
        self,
        sql: &str,
        params: impl AsRef<[Value<'v>]>,
        read: impl FnMut(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Option<T>> {
        Ok(self.all(sql, params, read)?.into_iter().next())
    }

    /// Reads every row.
    pub fn all<'v, T>(
        self,
        sql: &str,
        params: impl AsRef<[Value<'v>]>,
        read: impl FnMut(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        self.query(sql, &[params], false, read)
    }

    /// Runs a statement for each set of parameters, and reads every row that it gives. PostgreSQL
    /// gets them all at once, so no two sets may change one row.
    pub fn each<'v, T>(
        self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
        read: impl FnMut(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        if sets.is_empty() { Ok(Vec::new()) } else { self.query(sql, sets, true, read) }
    }

    /// Like [`Conn::each`], for a statement that gives no rows. Returns how many it changed.
    pub fn run_each<'v>(self, sql: &str, sets: &[impl AsRef<[Value<'v>]>]) -> SqlResult<usize> {
        if sets.is_empty() { Ok(0) } else { self.execute(sql, sets, true) }
    }

    fn execute<'v>(
        self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
        bulk: bool,
    ) -> SqlResult<usize> {
        match self {
            Self::Sqlite(db) => {
                let mut statement = db.prepare_cached(sql)?;
                sets.iter()
                    .map(|params| Ok(statement.execute(params_from_iter(params.as_ref()))?))
                    .sum()
            }
            Self::Postgres(session) => Ok(session.query(sql, sets, bulk)?.1),
        }
    }

    fn query<'v, T>(
        self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
        bulk: bool,
        mut read: impl FnMut(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        let db = match self {
            Self::Sqlite(db) => db,
            Self::Postgres(session) => {
                return session
                    .query(sql, sets, bulk)?
                    .0
                    .iter()
                    .map(Row::Postgres)
                    .map(read)
                    .collect();
            }
        };
        let (mut statement, mut found) = (db.prepare_cached(sql)?, Vec::new());
        for params in sets {
            let mut rows = statement.query(params_from_iter(params.as_ref()))?;
            while let Some(row) = rows.next()? {
                found.push(read(Row::Sqlite(row))?);
            }
        }
        Ok(found)
    }

    /// Runs statements that have no parameters, exactly as they are written.
    pub fn script(self, sql: &str) -> SqlResult<()> {
        match self {
            Self::Sqlite(db) => Ok(db.execute_batch(sql)?),
            Self::Postgres(session) => session.script(sql),
        }
    }

    /// Runs `change` in a savepoint. The inner error undid the change; the outer one, everything.
    pub(super) fn atomically<T>(
        self,
        change: impl FnOnce(Self) -> SqlResult<T>,
    ) -> SqlResult<SqlResult<T>> {
        self.run("SAVEPOINT change", [])?;
        let result = change(self);
        // A full disk makes SQLite roll back the whole transaction, and so does a lost connection.
        if let Err(error) = &result
            && self.run("ROLLBACK TO change", []).is_err()
        {
            return Err(error.clone());
        }
        self.run("RELEASE change", [])?;
        Ok(result)
    }
}
