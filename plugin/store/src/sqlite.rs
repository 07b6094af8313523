//! An app's store on SQLite: one file, in WAL mode with `synchronous=FULL`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use super::{Conn, Schema, SqlError, SqlResult, checkpoint::Checkpointer, migrate, writer::Link};

/// How long a statement waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether other processes can open a database while this one has it.
#[derive(Clone, Copy)]
pub enum Files {
    Shared,
    /// No, so a read makes no system call to lock it.
    Private,
}

impl Files {
    pub fn connect(self, path: &Path) -> rusqlite::Result<Connection> {
        let vfs = match self {
            Self::Shared => "unix",
            Self::Private => "unix-excl",
        };
        let connection = Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(connection)
    }
}

pub struct Readers {
    pub path: PathBuf,
    files: Files,
    idle: Mutex<Vec<Connection>>,
}

impl Readers {
    pub fn read<T>(&self, query: impl FnOnce(Conn<'_>) -> SqlResult<T>) -> SqlResult<T> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| self.files.connect(&self.path), Ok)?;
        let found = query(Conn::Sqlite(&connection));
        self.idle.lock().push(connection);
        found
    }
}

/// The writer's connection. It closes before the checkpointer does.
pub struct Writing {
    connection: Connection,
    checkpointer: Checkpointer,
}

impl Link for Writing {
    fn begin(&mut self) -> SqlResult<Conn<'_>> {
        let db = Conn::Sqlite(&self.connection);
        db.run("BEGIN IMMEDIATE", []).map(|_| db)
    }

    fn end(&mut self, _: bool) {
        if !self.connection.is_autocommit() {
            let _ = self.connection.execute_batch("ROLLBACK");
        }
        self.checkpointer.after_commit(&self.connection);
    }
}

/// Opens a file, creating and migrating it as needed.
pub fn open(path: PathBuf, files: Files, schema: Schema) -> SqlResult<(Readers, Writing)> {
    let open = || -> Result<Writing, Box<dyn std::error::Error>> {
        let mut connection = files.connect(&path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        migrate::sqlite(&mut connection, schema)?;
        Ok(Writing {
            checkpointer: Checkpointer::start(schema.app, &path, files, &connection)?,
            connection,
        })
    };
    let writing = open().map_err(|error| SqlError(format!("{}: {error}", path.display())))?;
    Ok((Readers { path, files, idle: Mutex::default() }, writing))
}
