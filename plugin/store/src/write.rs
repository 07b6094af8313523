//! A store's writes. Each is atomic, and returns once it is on disk. One that has been queued is
//! applied even if its caller goes.
//!
//! SQLite has one writer. PostgreSQL has many, so there a write that acts on what it has read needs
//! one of two things:
//!
//! - A lock on a *subject*, such as an org's id, that every competing write names too.
//! - A constraint that fails if another writer got there first, after which it runs again. Setting
//!   a `NOT NULL` column to `CASE WHEN still_true THEN value END` is one. If it defers all that it
//!   changes, it holds no row while the server waits for this replica.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use crate::{
    Conn, Db, Session, SqlError, SqlResult, StoreError,
    db::Engine,
    postgres::{Pool, transaction},
    queue_depth,
    sqlite::writer::atomically,
};

/// How often a write runs before a conflict counts as a failure.
const MAX_ATTEMPTS: usize = 32;
/// How long a disk counts as full after a write has found it so.
const FULL_FOR: Duration = Duration::from_secs(5);

impl Db {
    /// Applies `change`, while no other write that names one of `subjects` is at work.
    pub async fn write<T: Send + 'static, const N: usize>(
        &self,
        mut subjects: [String; N],
        change: impl FnOnce(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Engine::Postgres { connections, .. } = &*self.engine else {
            return self.on_sqlite(|db| atomically(db, change)).await;
        };
        subjects.sort_unstable();
        let has_memos = self.schema.has_memos;
        let announced = move |db: Conn<'_>| announce(db, has_memos, change(db)?);
        let write = move |session: &Session| transaction(session, &subjects, announced)?;
        self.on_pool(&connections.writers, write).await
    }

    /// Like [`Db::write`], and runs `change` again after a conflict.
    pub async fn write_retrying<T: Send + 'static, const N: usize>(
        &self,
        mut subjects: [String; N],
        change: impl Fn(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Engine::Postgres { connections, .. } = &*self.engine else {
            return self.write(subjects, change).await;
        };
        subjects.sort_unstable();
        let has_memos = self.schema.has_memos;
        let announced = move |db: Conn<'_>| announce(db, has_memos, change(db)?);
        let write = move |session: &Session| retrying(session, &subjects, announced);
        self.on_pool(&connections.writers, write).await
    }

    /// Like [`Db::write_retrying`], for a frequent change that no [`crate::Memo`] depends on. It waits
    /// for this replica's earlier ones, even one whose answer was lost.
    ///
    /// On SQLite it gets no savepoint, which costs a copy of each page, so an error fails all that
    /// share its commit.
    pub async fn write_hot<T: Send + 'static>(
        &self,
        change: impl Fn(Conn<'_>) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let Engine::Postgres { connections, name } = &*self.engine else {
            return self.on_sqlite(move |db| change(db).map(Ok)).await;
        };
        let subjects = [name.clone()];
        let write = move |session: &Session| retrying(session, &subjects, change);
        self.on_pool(&connections.hot_writer, write).await
    }

    async fn on_sqlite<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<SqlResult<T>> + Send + 'static,
    ) -> Result<T, StoreError> {
        if let Engine::File { writer, .. } = &*self.engine {
            return writer.write(change).await.map_err(|cause| self.failed_write(cause));
        }
        self.changes.fetch_add(1, Ordering::Release);
        self.read_here(|db| atomically(db, |db| change(db).flatten()).flatten())
    }

    async fn on_pool<T: Send + 'static>(
        &self,
        pool: &Pool,
        write: impl FnOnce(&Session) -> SqlResult<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (pool, changes, depth) =
            (pool.clone(), self.changes.clone(), queue_depth(self.schema.app));
        let written = tokio::spawn(async move {
            depth.increment(1);
            let written = pool.run(write).await;
            depth.decrement(1);
            changes.fetch_add(1, Ordering::Release);
            written
        });
        written.await.map_err(SqlError::failed).flatten().map_err(|cause| self.failed_write(cause))
    }

    fn failed_write(&self, cause: SqlError) -> StoreError {
        if let SqlError::DiskFull(_) = cause {
            *self.full_at.lock() = Some(Instant::now());
        }
        self.schema.error(cause)
    }

    /// Whether a write has just failed for want of space, or a file's disk has next to none.
    pub fn is_disk_full(&self) -> bool {
        self.full_at.lock().is_some_and(|at| at.elapsed() < FULL_FOR)
            || matches!(&*self.engine, Engine::File { readers, .. } if readers.is_disk_full())
    }
}

/// Tells other replicas that what they remember may be out of date.
fn announce<T>(db: Conn<'_>, has_memos: bool, done: T) -> SqlResult<T> {
    if has_memos {
        db.defer("UPDATE format SET generation = generation + 1", [[]])?;
    }
    Ok(done)
}

fn retrying<T>(
    session: &Session,
    subjects: &[String],
    change: impl Fn(Conn<'_>) -> SqlResult<T>,
) -> SqlResult<T> {
    for _ in 1..MAX_ATTEMPTS {
        match transaction(session, subjects, &change) {
            Ok(Err(SqlError::Conflict(_))) => {}
            Err(SqlError::Conflict(_)) => session.script("ROLLBACK")?,
            ended => return ended?,
        }
    }
    transaction(session, subjects, change)?
}
