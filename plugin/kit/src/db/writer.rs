//! The one thread that writes a database. Whatever queues during a commit shares the next one.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
};

use rusqlite::Connection;
use tokio::sync::oneshot;

use super::{Sql, checkpoint::Checkpointer};

const MAX_QUEUED: usize = 8192;
const MAX_GROUP: usize = 512;

/// A queued write, which answers only once the fate of its group is known.
trait Job: Send {
    /// An error means that the whole transaction is lost.
    fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()>;
    fn answer(self: Box<Self>, committed: &Result<(), String>);
}

struct Change<T, U, F, C> {
    change: Option<F>,
    committed: C,
    result: Result<T, String>,
    reply: oneshot::Sender<Result<U, String>>,
}

impl<T, U, F, C> Job for Change<T, U, F, C>
where
    T: Send,
    F: FnOnce(&Connection) -> rusqlite::Result<rusqlite::Result<T>> + Send,
    U: Send,
    C: FnOnce(T) -> U + Send,
{
    fn apply(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        if let Some(change) = self.change.take() {
            self.result = change(connection)?.map_err(|error| error.to_string());
        }
        Ok(())
    }

    fn answer(self: Box<Self>, committed: &Result<(), String>) {
        let _ = self.reply.send(committed.clone().and(self.result).map(self.committed));
    }
}

/// Runs `change` in a savepoint. The inner error undid the change; the outer one, everything.
pub fn atomically<T>(
    connection: &Connection,
    change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<rusqlite::Result<T>> {
    connection.run("SAVEPOINT change", [])?;
    let result = change(connection);
    match result {
        // A full disk or an I/O error makes SQLite roll back the whole transaction.
        Err(error) if connection.is_autocommit() => return Err(error),
        Err(_) => drop(connection.run("ROLLBACK TO change", [])?),
        Ok(_) => {}
    }
    connection.run("RELEASE change", [])?;
    Ok(result)
}

pub struct Writer {
    // Fields drop in order: the queue closes, and then the thread is joined.
    queue: SyncSender<Box<dyn Job>>,
    _thread: Joined,
}

/// A thread that is waited for when this is dropped.
pub struct Joined(Option<JoinHandle<()>>);

impl Joined {
    pub fn new(thread: JoinHandle<()>) -> Self {
        Self(Some(thread))
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // A job can hold the last handle on its own database.
        let other = self.0.take().filter(|writer| writer.thread().id() != thread::current().id());
        let _ = other.map(JoinHandle::join);
    }
}

impl Writer {
    /// `commits` counts the groups that have ended.
    pub fn start(
        app: &str,
        connection: Connection,
        mut checkpointer: Checkpointer,
        commits: Arc<AtomicU64>,
    ) -> io::Result<Self> {
        let (queue, jobs) = sync_channel(MAX_QUEUED);
        let thread = thread::Builder::new().name(format!("{app}-writer"));
        let thread = thread.spawn(move || {
            commit_groups(&connection, &jobs, &mut checkpointer, &commits);
            drop(connection);
        })?;
        Ok(Self { queue, _thread: Joined::new(thread) })
    }

    /// The outer error of `change` fails its whole group. `committed` runs on the writer's thread.
    pub async fn write<T: Send + 'static, U: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<rusqlite::Result<T>> + Send + 'static,
        committed: impl FnOnce(T) -> U + Send + 'static,
    ) -> Result<U, String> {
        let (reply, answer) = oneshot::channel();
        let job = Change { change: Some(change), committed, result: Err(String::new()), reply };
        self.queue.try_send(Box::new(job)).map_err(|_| "the write queue is full or closed")?;
        answer.await.map_err(|_| "the writer stopped")?
    }
}

fn commit_groups(
    connection: &Connection,
    jobs: &Receiver<Box<dyn Job>>,
    checkpointer: &mut Checkpointer,
    commits: &AtomicU64,
) {
    while let Ok(first) = jobs.recv() {
        let mut group = vec![first];
        let committed = commit(connection, &mut group, jobs).map_err(|error| error.to_string());
        if !connection.is_autocommit() {
            let _ = connection.run("ROLLBACK", []);
        }
        commits.fetch_add(1, Ordering::Release);
        let writes = group.len();
        group.into_iter().for_each(|job| job.answer(&committed));
        checkpointer.after_commit(connection, writes);
    }
}

fn commit(
    connection: &Connection,
    group: &mut Vec<Box<dyn Job>>,
    jobs: &Receiver<Box<dyn Job>>,
) -> rusqlite::Result<()> {
    let begun = connection.run("BEGIN IMMEDIATE", []);
    // Drained even if the lock was refused, so that a backlog fails together.
    group.extend(jobs.try_iter().take(MAX_GROUP - 1));
    begun?;
    for job in group {
        job.apply(connection)?;
    }
    connection.run("COMMIT", []).map(drop)
}
