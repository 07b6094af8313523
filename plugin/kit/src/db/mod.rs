//! SQLite plumbing: one file for each app, in WAL mode with `synchronous=FULL`.

mod checkpoint;
mod index;
mod memo;
mod migrate;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use farebox_plane::Unavailable;
use parking_lot::Mutex;
use rusqlite::{
    Connection, OpenFlags, OptionalExtension, Params, Row, params_from_iter, types::Value,
};
use tokio::sync::Semaphore;

use self::{checkpoint::Checkpointer, writer::Writer};
pub use self::{
    index::{Index, Indexed},
    memo::Memo,
};
use crate::page::Page;

/// How long a statement waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many long reads run at once; the rest wait their turn.
const MAX_SCANS: usize = 4;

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

/// An app's name and its numbered migrations, oldest first.
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    pub app: &'static str,
    pub migrations: &'static [&'static str],
}

impl Schema {
    /// Where the app's database is in a data folder.
    pub fn path(&self, data_dir: &Path) -> PathBuf {
        data_dir.join(format!("{}.db", self.app))
    }

    fn error(&self, cause: impl ToString) -> StoreError {
        StoreError { app: self.app, cause: cause.to_string() }
    }
}

/// One app's database.
#[derive(Clone)]
pub struct Db {
    schema: Schema,
    engine: Arc<Engine>,
    /// How many times this process has changed it.
    commits: Arc<AtomicU64>,
}

enum Engine {
    File {
        path: PathBuf,
        files: Files,
        readers: Mutex<Vec<Connection>>,
        scans: Semaphore,
        writer: Writer,
    },
    /// No threads, so that a simulation is deterministic.
    Memory(Mutex<Connection>),
}

impl Db {
    /// Opens the app's file, creating and migrating it as needed.
    pub fn open(data_dir: &Path, schema: Schema) -> Result<Self, StoreError> {
        Self::open_file(schema.path(data_dir), Files::Shared, schema)
    }

    fn open_file(path: PathBuf, files: Files, schema: Schema) -> Result<Self, StoreError> {
        let commits = Arc::<AtomicU64>::default();
        let open = || -> Result<Writer, Box<dyn std::error::Error>> {
            let mut connection = files.connect(&path)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
            migrate::run(&mut connection, schema.migrations)?;
            let checkpointer = Checkpointer::start(schema.app, &path, files, &connection)?;
            Ok(Writer::start(schema.app, connection, checkpointer, commits.clone())?)
        };
        let writer =
            open().map_err(|error| schema.error(format!("{}: {error}", path.display())))?;
        let (readers, scans) = (Mutex::default(), Semaphore::new(MAX_SCANS));
        Ok(Self {
            schema,
            engine: Arc::new(Engine::File { path, files, readers, scans, writer }),
            commits,
        })
    }

    /// A database that lives only in this value, for tests.
    pub fn in_memory(schema: Schema) -> Result<Self, StoreError> {
        let mut connection = Connection::open_in_memory().map_err(|error| schema.error(error))?;
        connection.set_prepared_statement_cache_capacity(64);
        migrate::run(&mut connection, schema.migrations).map_err(|error| schema.error(error))?;
        Ok(Self {
            schema,
            engine: Arc::new(Engine::Memory(Mutex::new(connection))),
            commits: Arc::default(),
        })
    }

    /// Runs an indexed look-up on the calling thread, which costs less than a hand-off would.
    pub fn read<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        let result = match &*self.engine {
            Engine::Memory(connection) => query(&connection.lock()),
            Engine::File { path, files, readers, .. } => {
                let idle = readers.lock().pop();
                idle.map_or_else(|| files.connect(path), Ok).and_then(|connection| {
                    let result = query(&connection);
                    readers.lock().push(connection);
                    result
                })
            }
        };
        result.map_err(|error| self.schema.error(error))
    }

    /// Runs a longer read off the async threads.
    pub async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Engine::File { scans, .. } = &*self.engine else { return self.read(query) };
        let _turn = scans.acquire().await;
        let db = self.clone();
        tokio::task::spawn_blocking(move || db.read(query))
            .await
            .map_err(|error| self.schema.error(error))?
    }

    /// Reads a page of rows with their `seq`. `sql` gets the bound on `seq` as `?1`, the limit as
    /// `?2`, and `owner`, if any, as `?3`.
    pub async fn page<T: Send + 'static>(
        &self,
        sql: &'static str,
        page: Page,
        owner: Option<String>,
        read: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let bounds = [Value::from(page.before), page.rows().into()];
        let params = params_from_iter(bounds.into_iter().chain(owner.map(Value::from)));
        self.scan(move |db| db.all(sql, params, |row| Ok((row.get("seq")?, read(row)?)))).await
    }

    /// Applies `change` atomically, and returns once it is on disk. An error undoes it.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(|db| writer::atomically(db, change), |output| output).await
    }

    /// Like [`Db::write`], for a change that fails only if the disk does. It gets no savepoint,
    /// which costs a copy of each page, so an error fails all that share its commit.
    ///
    /// `committed` runs once the change is on disk, in the order of the writes, and even if the
    /// caller has gone.
    pub async fn write_hot<T: Send + 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
        committed: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U, StoreError> {
        self.submit(|db| change(db).map(Ok), committed).await
    }

    async fn submit<T: Send + 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<rusqlite::Result<T>> + Send + 'static,
        committed: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U, StoreError> {
        match &*self.engine {
            Engine::File { writer, .. } => writer.write(change, committed).await,
            Engine::Memory(connection) => {
                let written =
                    writer::atomically(&connection.lock(), |db| change(db).flatten()).flatten();
                self.commits.fetch_add(1, Ordering::Release);
                written.map(committed).map_err(|error| error.to_string())
            }
        }
        .map_err(|cause| self.schema.error(cause))
    }
}

/// Whether other processes can open a database while this one has it.
#[derive(Clone, Copy)]
enum Files {
    Shared,
    /// No, so a read makes no system call to lock it.
    Private,
}

impl Files {
    fn connect(self, path: &Path) -> rusqlite::Result<Connection> {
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

/// Queries through the statement cache.
pub trait Sql {
    /// Runs a statement, and returns how many rows it changed.
    fn run(&self, sql: &str, params: impl Params) -> rusqlite::Result<usize>;

    /// Reads the first row, if any.
    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Option<T>>;

    /// Reads every row.
    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>>;
}

impl Sql for Connection {
    fn run(&self, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
        self.prepare_cached(sql)?.execute(params)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, read).optional()
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, read)?.collect()
    }
}

/// Declares an enum that stores keep as one of a fixed set of words.
#[macro_export]
macro_rules! stored_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $name {
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl rusqlite::ToSql for $name {
            fn to_sql(&self, slot: rusqlite::types::Assign<'_>) -> rusqlite::Result<()> {
                self.as_str().to_sql(slot)
            }
        }

        impl rusqlite::types::FromSql for $name {
            fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
                match value.as_str()? {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(rusqlite::types::FromSqlError::InvalidType),
                }
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    const FIRST: &str = "CREATE TABLE t (n INTEGER PRIMARY KEY)";
    const SCHEMA: Schema = Schema { app: "test", migrations: &[FIRST] };

    #[tokio::test]
    async fn writes_are_fully_synchronous_in_wal_mode() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path(), SCHEMA).unwrap();
        let sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous";
        let modes = db.write(|c| c.one(sql, [], |row| <(String, i64)>::try_from(row))).await;
        assert_eq!(modes.unwrap(), Some(("wal".into(), 2)));
    }

    #[tokio::test]
    async fn a_failed_write_is_undone_and_spares_the_rest_of_its_group() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path(), SCHEMA).unwrap();
        let writes = (0..200).map(|n| {
            db.write(move |c| {
                c.run("INSERT INTO t VALUES (?)", [n])?;
                c.run("INSERT INTO t VALUES (?)", [if n % 2 == 0 { n + 1000 } else { n }])
            })
        });
        assert_eq!(join_all(writes).await.iter().flatten().count(), 100);
        let kept = db.read(|c| c.all("SELECT n FROM t", [], |row| row.get::<_, i64>(0))).unwrap();
        assert!(kept.len() == 200 && kept.iter().all(|n| n % 2 == 0));
    }

    #[tokio::test]
    async fn an_old_store_migrates_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let old = Db::open(folder.path(), SCHEMA).unwrap();
        old.write(|c| c.run("INSERT INTO t VALUES (7)", [])).await.unwrap();
        let newer = Schema { migrations: &[FIRST, "ALTER TABLE t ADD m DEFAULT 1"], ..SCHEMA };
        let db = Db::open(folder.path(), newer).unwrap();
        assert_eq!(
            db.read(|c| c.one("SELECT n + m FROM t", [], |row| row.get(0))).unwrap(),
            Some(8)
        );
        let refusal = Db::open(folder.path(), SCHEMA).err().unwrap();
        assert!(refusal.cause.contains("newer Farebox"), "{refusal}");
    }
}
