//! An app's store on PostgreSQL: a schema named `farebox_<app>`, which replicas share.
//!
//! A write holds the lock on the schema's `format` table until it commits. So a store has one
//! writer at a time across all replicas, as it has on SQLite, and the same reasoning holds.

mod session;
mod target;

use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::{session::Session, target::Postgres};
use super::{Conn, Schema, SqlError, SqlResult, dialect, migrate, writer::Link};
use crate::params;

/// How many reads of one store run at once, each on a connection of its own.
pub const MAX_READERS: usize = 3;
/// How long it may take to notice another replica's change.
const FRESH_FOR: Duration = Duration::from_millis(250);

/// What a replica keeps for reading a store.
pub struct Readers {
    server: Postgres,
    app: &'static str,
    idle: Mutex<Vec<Session>>,
    /// When the store's generation was last asked for, and what it was.
    seen: Mutex<Option<(Instant, i64)>>,
    pub asking: tokio::sync::Mutex<()>,
}

impl Readers {
    pub fn new(server: &Postgres, app: &'static str) -> Self {
        let (idle, seen, asking) = Default::default();
        Self { server: server.clone(), app, idle, seen, asking }
    }

    /// It blocks. After a failure every idle connection goes, since the server may have restarted.
    pub fn read<T>(&self, query: impl Fn(Conn<'_>) -> SqlResult<T>) -> SqlResult<T> {
        let run = |session| {
            let found = query(Conn::Postgres(&session))?;
            self.idle.lock().push(session);
            Ok(found)
        };
        let idle = self.idle.lock().pop();
        if let Some(Ok(found)) = idle.map(run) {
            return Ok(found);
        }
        self.idle.lock().clear();
        run(self.server.connect(self.app)?)
    }

    pub fn is_fresh(&self) -> bool {
        self.seen.lock().is_some_and(|(asked, _)| asked.elapsed() < FRESH_FOR)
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

/// The writer's connection.
pub struct Writing {
    pub server: Postgres,
    pub app: &'static str,
    pub session: Option<Session>,
}

impl Link for Writing {
    fn begin(&mut self) -> SqlResult<Conn<'_>> {
        let begin = |session: Session| {
            session.script("BEGIN; LOCK format IN EXCLUSIVE MODE").map(|()| session)
        };
        let asked = Instant::now();
        let session = match self.session.take().map(begin) {
            Some(Ok(session)) => session,
            // It waited for the lock or for the server, and a new connection would wait again.
            Some(Err(error)) if asked.elapsed() > Duration::from_secs(1) => return Err(error),
            _ => begin(self.server.connect(self.app)?)?,
        };
        Ok(Conn::Postgres(self.session.insert(session)))
    }

    fn end(&mut self, committed: bool) {
        self.session.take_if(|_| !committed);
    }
}

impl Postgres {
    /// Brings the store up to date, while other replicas that are starting wait. It blocks.
    ///
    /// Returns a session without deadlines, and what the store is being filled from, if anything.
    pub fn migrate(&self, schema: Schema) -> SqlResult<(Session, Option<String>)> {
        let session = self.connect(schema.app)?.patient()?;
        let db = Conn::Postgres(&session);
        db.script(&format!(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtext('farebox_{0}'));
             CREATE SCHEMA IF NOT EXISTS farebox_{0};
             CREATE TABLE IF NOT EXISTS format AS SELECT 0::bigint AS version, 0::bigint AS generation, NULL::text AS filling",
            schema.app
        ))?;
        let found = db
            .one("SELECT version, filling FROM format", [], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let (found, filling) = found.ok_or_else(|| SqlError("the format table is empty".into()))?;
        for (version, sql) in migrate::pending(schema, found)? {
            db.script("LOCK format IN EXCLUSIVE MODE")?;
            db.script(&dialect::postgres_migration(sql))?;
            db.run("UPDATE format SET version = ?", params![version])?;
        }
        db.script("COMMIT")?;
        Ok((session, filling))
    }
}
