//! Runs statements on either engine, as they are written. Their parameters are `$1`, `$2` and so on.
//!
//! Statements run in the order of their calls. On PostgreSQL, [`Conn::ask`] and [`Conn::defer`] do
//! not wait: they travel with the next call that does, so that many share one round trip.

use std::error::Error;

use rusqlite::{Connection, ErrorCode};
use tokio_postgres::error::SqlState;

use crate::{
    Row, Value, params,
    postgres::{Reply, Session},
    sqlite,
};

/// A statement failed. It never quotes a value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SqlError {
    /// A constraint or a deadlock stopped it, as happens when another writer got there first.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    DiskFull(String),
    #[error("{0}")]
    Failed(String),
}

pub type SqlResult<T> = Result<T, SqlError>;

impl SqlError {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<rusqlite::Error> for SqlError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation) => Self::Conflict(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::DiskFull(error.to_string()),
            _ => Self::failed(error),
        }
    }
}

impl From<tokio_postgres::Error> for SqlError {
    fn from(error: tokio_postgres::Error) -> Self {
        const CONFLICTS: [SqlState; 3] = [
            SqlState::UNIQUE_VIOLATION,
            SqlState::NOT_NULL_VIOLATION,
            SqlState::T_R_DEADLOCK_DETECTED,
        ];
        match error.as_db_error() {
            Some(error) if CONFLICTS.contains(error.code()) => {
                Self::Conflict(error.message().into())
            }
            Some(error) if *error.code() == SqlState::DISK_FULL => {
                Self::DiskFull(error.message().into())
            }
            Some(error) => Self::failed(error.message()),
            None => Self::Failed(error.source().map_or(error.to_string(), ToString::to_string)),
        }
    }
}

/// A connection, for the length of a read or a write. Its calls block.
#[derive(Clone, Copy)]
pub enum Conn<'a> {
    Sqlite(&'a Connection),
    Postgres(&'a Session),
}

/// Rows that have been asked for.
pub enum Asked<'a, T> {
    Ready(Vec<T>),
    Waiting(&'a Session, Reply, fn(Row<'_>) -> SqlResult<T>),
}

impl<T> Asked<'_, T> {
    pub fn rows(self) -> SqlResult<Vec<T>> {
        match self {
            Self::Ready(rows) => Ok(rows),
            Self::Waiting(session, reply, read) => {
                session.wait(reply)?.rows.iter().map(Row::Postgres).map(read).collect()
            }
        }
    }
}

impl<'a> Conn<'a> {
    /// Runs a statement, and returns how many rows it changed.
    pub fn run<'v>(self, sql: &str, params: impl AsRef<[Value<'v>]>) -> SqlResult<usize> {
        match self {
            Self::Sqlite(db) => sqlite::run_each(db, sql, &[params], |_| Ok(())),
            Self::Postgres(session) => Ok(session.wait(session.queue(sql, &[params])?)?.changed),
        }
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
        self.each(sql, &[params], read)
    }

    /// Runs a statement for each set of parameters, and reads every row that it gives.
    pub fn each<'v, T>(
        self,
        sql: &str,
        sets: &[impl AsRef<[Value<'v>]>],
        mut read: impl FnMut(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        match self {
            _ if sets.is_empty() => Ok(Vec::new()),
            Self::Sqlite(db) => {
                let mut found = Vec::new();
                sqlite::run_each(db, sql, sets, |row| read(row).map(|row| found.push(row)))?;
                Ok(found)
            }
            Self::Postgres(session) => {
                let answer = session.wait(session.queue(sql, sets)?)?;
                answer.rows.iter().map(Row::Postgres).map(read).collect()
            }
        }
    }

    /// Like [`Conn::each`], without waiting for the rows.
    pub fn ask<'v, T>(
        self,
        sql: &str,
        sets: impl IntoIterator<Item: AsRef<[Value<'v>]>>,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Asked<'a, T>> {
        let sets: Vec<_> = sets.into_iter().collect();
        match self {
            Self::Postgres(session) if !sets.is_empty() => {
                Ok(Asked::Waiting(session, session.queue(sql, &sets)?, read))
            }
            _ => self.each(sql, &sets, read).map(Asked::Ready),
        }
    }

    /// Runs a statement for each set of parameters, without waiting. If it fails, so does a later
    /// call or the commit.
    pub fn defer<'v>(
        self,
        sql: &str,
        sets: impl IntoIterator<Item: AsRef<[Value<'v>]>>,
    ) -> SqlResult<()> {
        self.ask(sql, sets, |_| Ok(())).map(drop)
    }

    /// Asks for `count` values of `seq` that no row of `table` has, in rising order. Ask once in a
    /// write. On PostgreSQL, rows need not commit in that order.
    pub fn ask_seqs(self, table: &str, count: usize) -> SqlResult<Asked<'a, i64>> {
        match self {
            _ if count == 0 => Ok(Asked::Ready(Vec::new())),
            Self::Sqlite(_) => {
                let sql = format!("SELECT coalesce(max(seq), 0) FROM {table}");
                let last: i64 = self.one(&sql, [], |row| row.get(0))?.unwrap_or_default();
                Ok(Asked::Ready((last + 1..).take(count).collect()))
            }
            Self::Postgres(_) => {
                let sql = "SELECT nextval((SELECT pg_get_serial_sequence($1, 'seq')::regclass))
                    FROM generate_series(1, $2)";
                self.ask(sql, [params![table, count as i64]], |row| row.get(0))
            }
        }
    }

    /// Runs statements that have no parameters.
    pub fn script(self, sql: &str) -> SqlResult<()> {
        match self {
            Self::Sqlite(db) => Ok(db.execute_batch(sql)?),
            Self::Postgres(session) => session.script(sql),
        }
    }
}
