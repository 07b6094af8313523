//! Connections, the group writer and migrations. A store is a [`Db`], on SQLite or on PostgreSQL.
//!
//! It knows no app's tables. All of it is internal to Farebox, and can change in any release.

mod batch;
mod conn;
mod db;
mod memo;
mod page;
mod postgres;
mod schema;
mod sqlite;
mod value;
mod write;

use farebox_enforce::ApiError;
use farebox_plane::Unavailable;
pub use rusqlite::types;

pub use self::{
    batch::Batcher,
    conn::{Asked, Conn, SqlError, SqlResult},
    db::Db,
    memo::Memo,
    page::Page,
    postgres::{Postgres, Session},
    schema::{Absorbed, Migration, Schema},
    sqlite::mark::{MARK_TABLE, MARKS_FOLDER},
    value::{Param, Row, Value},
};

/// How many calls wait in one queue.
const MAX_QUEUED: usize = 8192;

/// The gauge of the writes and look-ups that wait on an app's store.
fn queue_depth(app: &'static str) -> metrics::Gauge {
    metrics::gauge!("farebox_store_queue_depth", "app" => app)
}

/// A store failed. After a failed write, the write may or may not have happened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct StoreError {
    pub app: &'static str,
    pub cause: String,
}

impl From<StoreError> for Unavailable {
    fn from(error: StoreError) -> Self {
        Self::new(error.app, error.cause)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Unavailable::from(error).into()
    }
}

#[cfg(test)]
mod tests;
