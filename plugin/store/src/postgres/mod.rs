//! A store on PostgreSQL: a schema named `farebox_<app>`, which replicas read and write at once.

mod migrate;
mod pooler;
mod session;
mod target;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool::unmanaged;
use parking_lot::Mutex;
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

pub use self::{
    session::{Reply, Session},
    target::Postgres,
};
use crate::{Conn, SqlError, SqlResult, params};

const READERS: usize = 6;
const SCANNERS: usize = 2;
const WRITERS: usize = 2;
/// How long a call waits for a connection, and a read for its answer as well.
pub const WAIT_LIMIT: Duration = Duration::from_secs(5);
/// How long it may take to notice another replica's change.
pub const FRESH_FOR: Duration = Duration::from_millis(250);
/// From this age the generation is asked for in the background, so that busy callers never wait.
pub const REFRESH_AFTER: Duration = Duration::from_millis(150);

/// What a replica keeps for one store.
pub struct Connections {
    pub readers: Pool,
    pub scanners: Pool,
    pub writers: Pool,
    /// For [`crate::Db::write_hot`] alone, so that nothing else can keep it waiting.
    pub hot_writer: Pool,
    /// When the store's generation was last asked for, and what it was.
    seen: Mutex<Option<(Instant, i64)>>,
    pub asking: Arc<tokio::sync::Mutex<()>>,
    /// For work that payments wait on, whichever caller starts it.
    pub runtime: Handle,
}

impl Connections {
    pub fn new(server: &Postgres, app: &'static str) -> Self {
        let [readers, scanners, writers, hot_writer] =
            [READERS, SCANNERS, WRITERS, 1].map(|size| Pool {
                server: server.clone(),
                app,
                sessions: std::iter::repeat_with(|| None).take(size).collect::<Vec<_>>().into(),
            });
        let (seen, asking) = Default::default();
        Self { readers, scanners, writers, hot_writer, seen, asking, runtime: Handle::current() }
    }

    /// How long ago the generation that is known was asked for.
    pub fn age(&self) -> Duration {
        self.seen.lock().map_or(Duration::MAX, |(asked, _)| asked.elapsed())
    }

    /// Notes the generation that was `asked` for, after calling `changed` if it is a new one.
    pub fn saw(&self, asked: Instant, generation: i64, changed: impl FnOnce()) {
        let mut seen = self.seen.lock();
        if seen.is_none_or(|(_, known)| known != generation) {
            changed();
        }
        *seen = Some((asked, generation));
    }
}

/// A few sessions, each opened when it is first needed.
#[derive(Clone)]
pub struct Pool {
    server: Postgres,
    app: &'static str,
    sessions: unmanaged::Pool<Option<Session>>,
}

impl Pool {
    /// Runs `work` on a thread that may block. A session that fails is closed, which undoes its
    /// transaction.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Session) -> SqlResult<T> + Send + 'static,
    ) -> SqlResult<T> {
        let busy = |_| SqlError::failed("every connection to PostgreSQL is busy");
        let place = timeout(WAIT_LIMIT, self.sessions.get()).await.map_err(busy)?;
        let mut place = place.map_err(SqlError::failed)?;
        let run = move || {
            let idle = place.take().filter(Session::is_alive);
            let session = idle.map_or_else(|| self.server.connect(self.app), Ok)?;
            let done = work(&session)?;
            *place = Some(session);
            Ok(done)
        };
        spawn_blocking(run).await.map_err(SqlError::failed)?
    }
}

/// Runs `change` in a transaction that first locks each of `subjects`. The inner error is the
/// commit's, after which the session is out of its transaction.
pub fn transaction<T>(
    session: &Session,
    subjects: &[String],
    change: impl FnOnce(Conn<'_>) -> SqlResult<T>,
) -> SqlResult<SqlResult<T>> {
    let db = Conn::Postgres(session);
    // Writers do not exclude each other with this lock. A migration excludes them all.
    session.queue_script("BEGIN; LOCK format IN ROW EXCLUSIVE MODE");
    let lock = "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || $1, 0))";
    db.defer(lock, subjects.iter().map(|subject| params![subject]))?;
    let done = change(db)?;
    Ok(db.script("COMMIT").map(|()| done))
}
