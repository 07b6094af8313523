//! Connections, the group writer and migrations. An app has one [`Db`], on SQLite or on PostgreSQL.
//!
//! It knows no app's tables. All of it is internal to Farebox, and can change in any release.

mod batch;
mod checkpoint;
mod conn;
mod dialect;
mod index;
mod memo;
mod migrate;
mod page;
mod postgres;
mod sqlite;
mod value;
mod writer;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use farebox_enforce::ApiError;
use farebox_plane::Unavailable;
use parking_lot::Mutex;
use rusqlite::Connection;
pub use rusqlite::types;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

pub use self::{
    batch::Batcher,
    conn::{Conn, SqlError, SqlResult},
    index::{Index, Indexed},
    memo::Memo,
    page::Page,
    postgres::{Postgres, Session},
    value::{Param, Row, Value},
};
use self::{sqlite::Files, writer::Writer};

/// How many long reads of a file run at once; the rest wait their turn.
const MAX_SCANS: usize = 4;
/// How long a read of PostgreSQL may take, with its wait for a connection.
const READ_LIMIT: Duration = Duration::from_secs(5);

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
    /// Grows when the store is seen to change.
    changes: Arc<AtomicU64>,
    turns: Arc<Semaphore>,
}

enum Engine {
    File(sqlite::Readers, Writer),
    Postgres(Box<postgres::Readers>, Writer),
    /// No threads, so that a simulation is deterministic.
    Memory(Mutex<Connection>),
}

impl Db {
    /// Opens the app's file, creating and migrating it as needed.
    pub fn open(data_dir: &Path, schema: Schema) -> Result<Self, StoreError> {
        Self::open_file(schema.path(data_dir), Files::Shared, schema)
    }

    fn open_file(path: PathBuf, files: Files, schema: Schema) -> Result<Self, StoreError> {
        let (readers, writing) =
            sqlite::open(path, files, schema).map_err(|error| schema.error(error))?;
        Self::start(schema, MAX_SCANS, writing, |writer| Engine::File(readers, writer))
    }

    /// Opens the app's schema on a server, creating and migrating it as needed.
    pub async fn on_postgres(server: &Postgres, schema: Schema) -> Result<Self, StoreError> {
        let migrating = server.clone();
        let filling = spawn_blocking(move || Ok::<_, SqlError>(migrating.migrate(schema)?.1)).await;
        if filling
            .map_err(|error| schema.error(error))?
            .map_err(|error| schema.error(error))?
            .is_some()
        {
            return Err(schema.error("a `farebox migrate` or `restore` into this database has not finished; run it again"));
        }
        let readers = Box::new(postgres::Readers::new(server, schema.app));
        let writing = postgres::Writing { server: server.clone(), app: schema.app, session: None };
        Self::start(schema, postgres::MAX_READERS, writing, |writer| {
            Engine::Postgres(readers, writer)
        })
    }

    fn start(
        schema: Schema,
        turns: usize,
        link: impl writer::Link,
        engine: impl FnOnce(Writer) -> Engine,
    ) -> Result<Self, StoreError> {
        let changes = Arc::<AtomicU64>::default();
        let writer = Writer::start(schema.app, link, changes.clone())
            .map_err(|error| schema.error(error))?;
        Ok(Self {
            schema,
            engine: Arc::new(engine(writer)),
            changes,
            turns: Semaphore::new(turns).into(),
        })
    }

    /// A database that lives only in this value, for tests.
    pub fn in_memory(schema: Schema) -> Result<Self, StoreError> {
        let mut connection = Connection::open_in_memory().map_err(|error| schema.error(error))?;
        connection.set_prepared_statement_cache_capacity(64);
        migrate::sqlite(&mut connection, schema).map_err(|error| schema.error(error))?;
        let engine = Arc::new(Engine::Memory(Mutex::new(connection)));
        Ok(Self { schema, engine, changes: Arc::default(), turns: Semaphore::new(0).into() })
    }

    /// Whether other replicas write it too.
    pub fn is_shared(&self) -> bool {
        matches!(*self.engine, Engine::Postgres(..))
    }

    /// Runs an indexed look-up. SQLite's runs on the calling thread, which costs less than a
    /// hand-off would.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl Fn(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        if self.is_shared() { Box::pin(self.scan(query)).await } else { self.read_here(query) }
    }

    /// Runs a read on the calling thread, which on PostgreSQL must be one that may block.
    pub fn read_here<T>(&self, query: impl Fn(Conn<'_>) -> SqlResult<T>) -> Result<T, StoreError> {
        match &*self.engine {
            Engine::File(readers, _) => readers.read(query),
            Engine::Postgres(readers, _) => readers.read(query),
            Engine::Memory(connection) => query(Conn::Sqlite(&connection.lock())),
        }
        .map_err(|error| self.schema.error(error))
    }

    /// Runs a longer read off the async threads.
    pub async fn scan<T: Send + 'static>(
        &self,
        query: impl Fn(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        if let Engine::Memory(_) = &*self.engine {
            return self.read_here(query);
        }
        let scan = async {
            let (turn, db) = (self.turns.clone().acquire_owned().await, self.clone());
            let found = spawn_blocking(move || (db.read_here(query), turn).0).await;
            found.map_err(|error| self.schema.error(error))?
        };
        if self.is_shared() { self.in_time(scan).await } else { scan.await }
    }

    async fn in_time<T>(
        &self,
        read: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        timeout(READ_LIMIT, read)
            .await
            .map_err(|_| self.schema.error("PostgreSQL is not answering"))?
    }

    /// Reads the row of a statement that gives one at most.
    pub async fn one<T: Send + 'static>(
        &self,
        sql: &'static str,
        params: impl AsRef<[Value<'static>]> + Send + 'static,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> Result<Option<T>, StoreError> {
        self.read(move |db| db.one(sql, &params, read)).await
    }

    /// Reads a page of rows with their `seq`. `sql` gets the bound on `seq` as `?1`, the limit as
    /// `?2`, and `owner`, if any, as `?3`.
    pub async fn page<T: Send + 'static>(
        &self,
        sql: &'static str,
        page: Page,
        owner: Option<String>,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let params: Vec<_> =
            params![page.before, page.rows()].into_iter().chain(owner.map(Param::value)).collect();
        self.scan(move |db| db.all(sql, &params, |row| Ok((row.get("seq")?, read(row)?)))).await
    }

    /// A number that grows whenever [`Db::write`] has changed the store, on any replica.
    async fn changes(&self) -> Result<u64, StoreError> {
        if let Engine::Postgres(readers, _) = &*self.engine
            && !readers.is_fresh()
        {
            let ask = async {
                let _alone = readers.asking.lock().await;
                if !readers.is_fresh() {
                    let asked = Instant::now();
                    let generation =
                        self.one("SELECT generation FROM format", [], |row| row.get(0)).await?;
                    readers.saw(asked, generation.unwrap_or_default(), || {
                        _ = self.changes.fetch_add(1, Ordering::Release)
                    });
                }
                Ok(())
            };
            Box::pin(self.in_time(ask)).await?;
        }
        Ok(self.changes.load(Ordering::Acquire))
    }

    /// Applies `change` atomically, with no other writer at work, and returns once it is on disk.
    /// An error undoes it.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let announced = |db: Conn<'_>| {
            if let Conn::Postgres(_) = db {
                db.run("UPDATE format SET generation = generation + 1", [])?;
            }
            db.atomically(change)
        };
        self.submit(announced).await
    }

    /// Like [`Db::write`], for a change that fails only if the engine does, and that no [`Memo`]
    /// depends on. It gets no savepoint, which costs a copy of each page, so an error fails all
    /// that share its commit.
    pub async fn write_hot<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(|db| change(db).map(Ok)).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<SqlResult<T>> + Send + 'static,
    ) -> Result<T, StoreError> {
        match &*self.engine {
            Engine::File(_, writer) | Engine::Postgres(_, writer) => writer.write(change).await,
            Engine::Memory(connection) => {
                let written = Conn::Sqlite(&connection.lock())
                    .atomically(|db| change(db).flatten())
                    .flatten();
                self.changes.fetch_add(1, Ordering::Release);
                written
            }
        }
        .map_err(|cause| self.schema.error(cause))
    }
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
        let sql = "SELECT journal_mode || synchronous FROM pragma_journal_mode, pragma_synchronous";
        let modes = db.write(|c| c.one(sql, [], |row| row.get::<String>(0))).await;
        assert_eq!(modes.unwrap().unwrap(), "wal2");
    }

    #[tokio::test]
    async fn a_failed_write_is_undone_and_spares_the_rest_of_its_group() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(folder.path(), SCHEMA).unwrap();
        let writes = (0..200_i64).map(|n| {
            db.write(move |c| {
                c.run("INSERT INTO t VALUES (?)", params![n])?;
                c.run("INSERT INTO t VALUES (?)", params![if n % 2 == 0 { n + 1000 } else { n }])
            })
        });
        assert_eq!(join_all(writes).await.iter().flatten().count(), 100);
        let kept =
            db.read(|c| c.all("SELECT n FROM t", [], |row| row.get::<i64>(0))).await.unwrap();
        assert!(kept.len() == 200 && kept.iter().all(|n| n % 2 == 0));
    }

    #[tokio::test]
    async fn an_old_store_migrates_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let old = Db::open(folder.path(), SCHEMA).unwrap();
        old.write(|c| c.run("INSERT INTO t VALUES (7)", [])).await.unwrap();
        let newer = Schema { migrations: &[FIRST, "ALTER TABLE t ADD m DEFAULT 1"], ..SCHEMA };
        let db = Db::open(folder.path(), newer).unwrap();
        assert_eq!(db.one("SELECT n + m FROM t", [], |row| row.get(0)).await.unwrap(), Some(8));
        let refusal = Db::open(folder.path(), SCHEMA).err().unwrap();
        assert!(refusal.cause.contains("newer Farebox"), "{refusal}");
    }
}
