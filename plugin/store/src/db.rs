//! Opens a store, and reads it. Its writes are in `write.rs`.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{
    Conn, Page, Param, Postgres, Row, Schema, SqlError, SqlResult, StoreError, Value, params,
    postgres::{Connections, FRESH_FOR, Pool, REFRESH_AFTER, WAIT_LIMIT},
    sqlite::{self, writer::Writer},
};

/// How many long reads of a file run at once; the rest wait their turn.
const MAX_SCANS: usize = 4;

/// One store.
#[derive(Clone)]
pub struct Db {
    pub(crate) schema: Schema,
    pub(crate) engine: Arc<Engine>,
    /// Grows when the store is seen to change.
    pub(crate) changes: Arc<AtomicU64>,
    /// When a write last found the disk full.
    pub(crate) full_at: Arc<Mutex<Option<Instant>>>,
}

pub(crate) enum Engine {
    File {
        readers: sqlite::Readers,
        scans: Arc<Semaphore>,
        writer: Writer,
    },
    /// `name` differs for each replica.
    Postgres {
        connections: Box<Connections>,
        name: String,
    },
    /// No threads, so that a simulation is deterministic.
    Memory(Mutex<Connection>),
}

impl Db {
    /// Opens the store's file, creating and migrating it as needed.
    pub fn open(data_dir: &Path, schema: Schema) -> Result<Self, StoreError> {
        Self::open_file(data_dir, schema, false)
    }

    /// The same for a server. From then on, [`Db::loss`] notices if the file loses commits.
    pub fn open_to_serve(data_dir: &Path, schema: Schema) -> Result<Self, StoreError> {
        match Self::loss(data_dir, schema)? {
            Some(loss) => Err(schema.error(loss)),
            None => Self::open_file(data_dir, schema, true),
        }
    }

    /// Says what has become of a store's file, if it is not as a server left it.
    pub fn loss(data_dir: &Path, schema: Schema) -> Result<Option<String>, StoreError> {
        let file = schema.path(data_dir);
        let loss = sqlite::mark::loss(data_dir, schema);
        loss.map_err(|error| schema.error(format!("{}: {error}", file.display())))
    }

    fn open_file(data_dir: &Path, schema: Schema, is_served: bool) -> Result<Self, StoreError> {
        let changes = Arc::<AtomicU64>::default();
        let opened = sqlite::open(data_dir, schema, is_served, changes.clone());
        let (readers, writer) = opened.map_err(|error| schema.error(error))?;
        let engine = Engine::File { readers, scans: Semaphore::new(MAX_SCANS).into(), writer };
        Ok(Self { schema, engine: engine.into(), changes, full_at: Arc::default() })
    }

    /// Opens the store's schema on a server, creating and migrating it as needed.
    pub async fn on_postgres(server: &Postgres, schema: Schema) -> Result<Self, StoreError> {
        let migrating = server.clone();
        let filling = spawn_blocking(move || Ok(migrating.migrate(schema)?.1)).await;
        let filling = filling.map_err(SqlError::failed).flatten();
        if filling.map_err(|error| schema.error(error))?.is_some() {
            return Err(schema.error("a `farebox migrate` or `restore` into this database has not finished; run it again"));
        }
        let connections = Box::new(Connections::new(server, schema.app));
        let engine = Engine::Postgres { connections, name: rand::random::<u64>().to_string() };
        Ok(Self { schema, engine: engine.into(), changes: Arc::default(), full_at: Arc::default() })
    }

    /// A database that lives only in this value, for tests.
    pub fn in_memory(schema: Schema) -> Result<Self, StoreError> {
        let mut connection = Connection::open_in_memory().map_err(|error| schema.error(error))?;
        connection.set_prepared_statement_cache_capacity(sqlite::CACHED_STATEMENTS);
        sqlite::migrate::apply(&mut connection, schema, false)
            .map_err(|error| schema.error(error))?;
        let engine = Engine::Memory(Mutex::new(connection));
        Ok(Self { schema, engine: engine.into(), changes: Arc::default(), full_at: Arc::default() })
    }

    /// Whether other replicas write it too.
    pub fn is_shared(&self) -> bool {
        matches!(*self.engine, Engine::Postgres { .. })
    }

    /// The one of two statements that is for this store's engine.
    pub fn either<T>(&self, sqlite: T, postgres: T) -> T {
        if self.is_shared() { postgres } else { sqlite }
    }

    /// A table for a `FROM` clause. SQLite keeps no statistics, so it is told which index to use.
    pub fn table_by(&self, table: &str, index: &str) -> String {
        self.either(format!("{table} INDEXED BY {index}"), table.to_owned())
    }

    /// Runs an indexed look-up. SQLite's runs on the calling thread, which costs less than a
    /// hand-off would.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        match &*self.engine {
            Engine::Postgres { connections, .. } => {
                Box::pin(self.read_on(&connections.readers, query)).await
            }
            _ => self.read_here(query),
        }
    }

    /// Reads a store that is not shared, on the calling thread.
    pub fn read_here<T>(
        &self,
        query: impl FnOnce(Conn<'_>) -> SqlResult<T>,
    ) -> Result<T, StoreError> {
        match &*self.engine {
            Engine::File { readers, .. } => readers.read(query),
            Engine::Postgres { .. } => Err(SqlError::failed("a shared store is read in a task")),
            Engine::Memory(connection) => query(Conn::Sqlite(&connection.lock())),
        }
        .map_err(|error| self.schema.error(error))
    }

    /// Runs a longer read off the async threads, on connections that no look-up waits for.
    pub async fn scan<T: Send + 'static>(
        &self,
        query: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        match &*self.engine {
            Engine::File { scans, .. } => {
                let (turn, db) = (scans.clone().acquire_owned().await, self.clone());
                let found = spawn_blocking(move || (db.read_here(query), turn).0).await;
                found.map_err(|error| self.schema.error(error))?
            }
            Engine::Postgres { connections, .. } => {
                self.read_on(&connections.scanners, query).await
            }
            Engine::Memory(_) => self.read_here(query),
        }
    }

    async fn read_on<T: Send + 'static>(
        &self,
        pool: &Pool,
        query: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let read = pool.clone().run(|session| query(Conn::Postgres(session)));
        self.in_time(read).await?.map_err(|error| self.schema.error(error))
    }

    async fn in_time<T>(&self, read: impl Future<Output = T>) -> Result<T, StoreError> {
        timeout(WAIT_LIMIT, read)
            .await
            .map_err(|_| self.schema.error("PostgreSQL is not answering"))
    }

    /// Reads the row of a statement that gives one at most.
    pub async fn one<T: Send + 'static>(
        &self,
        sql: impl AsRef<str> + Send + 'static,
        params: impl AsRef<[Value<'static>]> + Send + 'static,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> Result<Option<T>, StoreError> {
        self.read(move |db| db.one(sql.as_ref(), params, read)).await
    }

    /// Reads a page of rows with their `seq`. `sql` gets the bound on `seq` as `$1`, the limit as
    /// `$2`, and `owner`, if any, as `$3`.
    pub async fn page<T: Send + 'static>(
        &self,
        sql: impl AsRef<str> + Send + 'static,
        page: Page,
        owner: Option<String>,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let params: Vec<_> =
            params![page.before, page.rows()].into_iter().chain(owner.map(Param::value)).collect();
        let numbered = move |row: Row<'_>| Ok((row.get("seq")?, read(row)?));
        self.scan(move |db| db.all(sql.as_ref(), params, numbered)).await
    }

    /// A number that grows whenever [`Db::write`] has changed the store, on any replica.
    pub(crate) async fn changes(&self) -> Result<u64, StoreError> {
        if let Engine::Postgres { connections, .. } = &*self.engine {
            let age = connections.age();
            if age >= FRESH_FOR {
                let ask = async {
                    let _alone = connections.asking.lock().await;
                    self.refresh(FRESH_FOR).await
                };
                Box::pin(self.in_time(ask)).await??;
            } else if age >= REFRESH_AFTER
                && let Ok(alone) = connections.asking.clone().try_lock_owned()
            {
                let db = self.clone();
                connections.runtime.spawn(async move {
                    // If this fails, the first caller after `FRESH_FOR` asks again and is told why.
                    let _ = db.refresh(REFRESH_AFTER).await;
                    drop(alone);
                });
            }
        }
        Ok(self.changes.load(Ordering::Acquire))
    }

    /// Asks for the store's generation, if the one that is known is at least `old`.
    async fn refresh(&self, old: Duration) -> Result<(), StoreError> {
        if let Engine::Postgres { connections, .. } = &*self.engine
            && connections.age() >= old
        {
            let asked = Instant::now();
            let generation =
                self.one("SELECT generation FROM format", [], |row| row.get(0)).await?;
            connections.saw(asked, generation.unwrap_or_default(), || {
                _ = self.changes.fetch_add(1, Ordering::Release)
            });
        }
        Ok(())
    }
}
