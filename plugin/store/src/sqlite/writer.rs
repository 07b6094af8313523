//! The one thread that writes a store. Whatever queues during a commit shares the next one.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
};

use metrics::Gauge;
use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{checkpoint::Checkpointer, joined::Joined, mark::Marker};
use crate::{Conn, MAX_QUEUED, SqlError, SqlResult, queue_depth};

const MAX_GROUP: usize = 512;

/// A queued write, which answers only once the fate of its group is known.
trait Job: Send {
    /// An error means that the whole transaction is lost.
    fn apply(&mut self, db: Conn<'_>) -> SqlResult<()>;
    fn answer(self: Box<Self>, committed: &SqlResult<()>);
}

struct Change<T, F> {
    change: Option<F>,
    result: SqlResult<T>,
    reply: oneshot::Sender<SqlResult<T>>,
}

impl<T, F> Job for Change<T, F>
where
    T: Send,
    F: FnOnce(Conn<'_>) -> SqlResult<SqlResult<T>> + Send,
{
    fn apply(&mut self, db: Conn<'_>) -> SqlResult<()> {
        if let Some(change) = self.change.take() {
            self.result = change(db)?;
        }
        Ok(())
    }

    fn answer(self: Box<Self>, committed: &SqlResult<()>) {
        let _ = self.reply.send(committed.clone().and(self.result));
    }
}

pub struct Writer {
    // Fields drop in order: the queue closes, and then the thread is joined.
    queue: SyncSender<Box<dyn Job>>,
    _thread: Joined,
    depth: Gauge,
}

impl Writer {
    /// `commits` counts the groups that have ended.
    pub fn start(
        app: &'static str,
        connection: Connection,
        mut checkpointer: Checkpointer,
        mut marker: Option<Marker>,
        commits: Arc<AtomicU64>,
    ) -> io::Result<Self> {
        let (queue, jobs) = sync_channel(MAX_QUEUED);
        let thread = thread::Builder::new().name(format!("{app}-writer"));
        let thread = thread.spawn(move || {
            commit_groups(&connection, &mut checkpointer, &mut marker, &jobs, &commits);
            marker.into_iter().for_each(|marker| marker.close(Conn::Sqlite(&connection)));
            // The checkpointer's file must be the last to close.
            drop(connection);
        })?;
        Ok(Self { queue, _thread: Joined::new(thread), depth: queue_depth(app) })
    }

    /// The outer error of `change` fails its whole group.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<SqlResult<T>> + Send + 'static,
    ) -> SqlResult<T> {
        let (reply, answer) = oneshot::channel();
        let job =
            Change { change: Some(change), result: Err(SqlError::Failed(String::new())), reply };
        self.queue
            .try_send(Box::new(job))
            .map_err(|_| SqlError::failed("the write queue is full or closed"))?;
        self.depth.increment(1);
        scopeguard::defer!(self.depth.decrement(1));
        answer.await.map_err(|_| SqlError::failed("the writer stopped"))?
    }
}

fn commit_groups(
    connection: &Connection,
    checkpointer: &mut Checkpointer,
    marker: &mut Option<Marker>,
    jobs: &Receiver<Box<dyn Job>>,
    commits: &AtomicU64,
) {
    let db = Conn::Sqlite(connection);
    while let Ok(first) = jobs.recv() {
        let begun = db.run("BEGIN IMMEDIATE", []);
        // Drained even if the lock was refused, so that a backlog fails together.
        let mut group: Vec<_> =
            [first].into_iter().chain(jobs.try_iter().take(MAX_GROUP - 1)).collect();
        let changes_before = connection.total_changes();
        let committed = begun.and_then(|_| {
            group.iter_mut().try_for_each(|job| job.apply(db))?;
            // A group that has changed nothing costs no sync, and a count would.
            let mut marker =
                marker.as_mut().filter(|_| connection.total_changes() > changes_before);
            marker.iter_mut().try_for_each(|marker| marker.before_commit(db))?;
            db.run("COMMIT", [])?;
            marker.into_iter().for_each(Marker::after_commit);
            Ok(())
        });
        commits.fetch_add(1, Ordering::Release);
        group.into_iter().for_each(|job| job.answer(&committed));
        if !connection.is_autocommit() {
            let _ = db.script("ROLLBACK");
        }
        checkpointer.after_commit(connection);
    }
}

/// Runs `change` in a savepoint. The inner error undid the change; the outer one, everything.
pub fn atomically<T>(
    db: Conn<'_>,
    change: impl FnOnce(Conn<'_>) -> SqlResult<T>,
) -> SqlResult<SqlResult<T>> {
    db.run("SAVEPOINT change", [])?;
    let result = change(db);
    // A full disk makes SQLite roll back the whole transaction.
    if let Err(error) = &result
        && db.run("ROLLBACK TO change", []).is_err()
    {
        return Err(error.clone());
    }
    db.run("RELEASE change", [])?;
    Ok(result)
}
