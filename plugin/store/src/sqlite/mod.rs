//! A store on SQLite: one file, in WAL mode with `synchronous=FULL`, and one thread that writes it.

mod checkpoint;
mod joined;
pub mod mark;
pub mod migrate;
pub mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, Statement};

use self::{checkpoint::Checkpointer, mark::Marker, writer::Writer};
use crate::{Conn, Row, Schema, SqlError, SqlResult, Value};

/// How long a statement waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for the inner pages of the index of ten million ids.
const WRITER_CACHE_KIB: i64 = 16 * 1024;
/// With less free than this, the next commits may not fit.
const MIN_FREE_BYTES: u64 = 1024 * 1024;
pub const CACHED_STATEMENTS: usize = 64;
/// Set after the migrations, which can sort more than fits in memory.
const SORT_IN_MEMORY: &str = "PRAGMA temp_store = MEMORY";

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    Ok(connection)
}

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    pub fn read<T>(&self, query: impl FnOnce(Conn<'_>) -> SqlResult<T>) -> SqlResult<T> {
        let open =
            || connect(&self.path).and_then(|db| db.execute_batch(SORT_IN_MEMORY).map(|()| db));
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(open, Ok)?;
        let found = query(Conn::Sqlite(&connection));
        self.idle.lock().push(connection);
        found
    }

    pub fn is_disk_full(&self) -> bool {
        // Some file systems give no sizes at all.
        let disk = rustix::fs::statvfs(&self.path).ok().filter(|disk| disk.f_blocks > 0);
        disk.is_some_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES)
    }
}

/// Opens a store in `folder`, creating and migrating it as needed. `commits` counts its commits.
pub fn open(
    folder: &Path,
    schema: Schema,
    is_served: bool,
    commits: Arc<AtomicU64>,
) -> SqlResult<(Readers, Writer)> {
    let path = schema.path(folder);
    let open = || -> Result<Writer, Box<dyn std::error::Error>> {
        let mut connection = connect(&path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        connection.pragma_update(None, "cache_size", -WRITER_CACHE_KIB)?;
        migrate::in_folder(&mut connection, schema, folder)?;
        connection.execute_batch(SORT_IN_MEMORY)?;
        let mark = || Marker::start(folder, schema, Conn::Sqlite(&connection));
        let marker = is_served.then(mark).transpose()?;
        let checkpointer = Checkpointer::start(schema.app, &path, &connection)?;
        Ok(Writer::start(schema.app, connection, checkpointer, marker, commits)?)
    };
    let writer =
        open().map_err(|error| SqlError::Failed(format!("{}: {error}", path.display())))?;
    Ok((Readers { path, idle: Mutex::default() }, writer))
}

/// Runs a statement for each set of parameters, and returns how many rows it changed.
pub fn run_each<'v>(
    db: &Connection,
    sql: &str,
    sets: &[impl AsRef<[Value<'v>]>],
    mut each_row: impl FnMut(Row<'_>) -> SqlResult<()>,
) -> SqlResult<usize> {
    let (mut statement, mut changed) = (db.prepare_cached(sql)?, 0);
    let places = places(&statement)?;
    for set in sets {
        for (slot, place) in (1_usize..).zip(&places) {
            let value = set.as_ref().get(*place);
            statement.raw_bind_parameter(slot, value.ok_or_else(bad_parameter)?)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            each_row(Row::Sqlite(row))?;
        }
        changed += db.changes() as usize;
    }
    Ok(changed)
}

/// To SQLite `$2` is a name, and its slot is where it first appears. This gives each slot's place in
/// a set of parameters.
fn places(statement: &Statement<'_>) -> SqlResult<Vec<usize>> {
    let place = |slot| {
        statement.parameter_name(slot)?.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)
    };
    (1..=statement.parameter_count()).map(|slot| place(slot).ok_or_else(bad_parameter)).collect()
}

fn bad_parameter() -> SqlError {
    SqlError::failed("a statement's parameter is not one of $1, $2 and so on, or has no value")
}
