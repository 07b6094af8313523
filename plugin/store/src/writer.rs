//! The one thread that writes a store. Whatever queues during a commit shares the next one.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
};

use metrics::Gauge;
use tokio::sync::oneshot;

use super::{Conn, SqlError, SqlResult};

pub const MAX_QUEUED: usize = 8192;
const MAX_GROUP: usize = 512;

/// The writer's hold on an engine.
pub trait Link: Send + 'static {
    /// Starts a transaction that excludes every other writer.
    fn begin(&mut self) -> SqlResult<Conn<'_>>;

    /// Follows each attempt at a commit, and undoes one that failed.
    fn end(&mut self, committed: bool);
}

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

/// The gauge of the writes and look-ups that wait on an app's store.
pub fn depth(app: &'static str) -> Gauge {
    metrics::gauge!("farebox_store_queue_depth", "app" => app)
}

impl Writer {
    /// `commits` counts the groups that have ended.
    pub fn start(app: &'static str, link: impl Link, commits: Arc<AtomicU64>) -> io::Result<Self> {
        let (queue, jobs) = sync_channel(MAX_QUEUED);
        let thread = thread::Builder::new().name(format!("{app}-writer"));
        let thread = thread.spawn(move || commit_groups(link, &jobs, &commits))?;
        Ok(Self { queue, _thread: Joined::new(thread), depth: depth(app) })
    }

    /// The outer error of `change` fails its whole group.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(Conn<'_>) -> SqlResult<SqlResult<T>> + Send + 'static,
    ) -> SqlResult<T> {
        let (reply, answer) = oneshot::channel();
        let job = Change { change: Some(change), result: Err(SqlError(String::new())), reply };
        self.queue
            .try_send(Box::new(job))
            .map_err(|_| SqlError("the write queue is full or closed".into()))?;
        self.depth.increment(1);
        scopeguard::defer!(self.depth.decrement(1));
        answer.await.map_err(|_| SqlError("the writer stopped".into()))?
    }
}

fn commit_groups(mut link: impl Link, jobs: &Receiver<Box<dyn Job>>, commits: &AtomicU64) {
    while let Ok(first) = jobs.recv() {
        let begun = link.begin();
        // Drained even if the lock was refused, so that a backlog fails together.
        let mut group: Vec<_> =
            [first].into_iter().chain(jobs.try_iter().take(MAX_GROUP - 1)).collect();
        let committed = begun.and_then(|db| {
            group.iter_mut().try_for_each(|job| job.apply(db))?;
            db.run("COMMIT", []).map(drop)
        });
        commits.fetch_add(1, Ordering::Release);
        group.into_iter().for_each(|job| job.answer(&committed));
        link.end(committed.is_ok());
    }
}
