//! What a process needs in order to share its stores with others: the server, its clock, and a way
//! to tell its own past runs from other replicas.

use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use crate::{
    Clock, Context, StartError,
    db::{Conn, Db, Postgres, Schema, Session, SqlError, SqlResult, StoreError},
};

const READ_CLOCK_EVERY: Duration = Duration::from_secs(10);
/// A reading that took longer says too little about the time.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(100);
const MAX_READINGS: usize = 8;

impl Context {
    /// If the config names a database, keeps every store there and takes the time from it.
    pub async fn join_database(&mut self) -> Result<(), StartError> {
        let Some(server) = self.config.postgres()? else { return Ok(()) };
        self.clock = Clock::following(read_clock(&server).await?.0);
        self.database = Some(server.clone());
        let clock = self.clock.clone();
        let follow = async move {
            loop {
                tokio::time::sleep(READ_CLOCK_EVERY).await;
                if let Ok((now_ms, true)) = read_clock(&server).await {
                    clock.follow(now_ms);
                }
            }
        };
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(follow));
        Ok(())
    }

    /// Opens a store, on the engine that the config chooses. Apps in one process that open the same
    /// store share its writer.
    pub async fn open(&self, schema: Schema) -> Result<Db, StoreError> {
        let mut stores = self.stores.lock().await;
        if let Some(db) = stores.get(schema.app) {
            return Ok(db.clone());
        }
        let db = match &self.database {
            Some(server) => Db::on_postgres(server, schema).await,
            None => Db::open_to_serve(&self.data_dir, schema),
        }?;
        stores.insert(schema.app, db.clone());
        Ok(db)
    }

    /// Whether other hosts may be writing the same stores.
    pub fn has_replicas(&self) -> bool {
        self.database.is_some()
    }

    /// Whether `run` is this run of the host or one that it has replaced. Any other may be a live
    /// replica's, whose work can be taken over only when its lease ends.
    pub fn succeeds(&self, run: &str) -> bool {
        self.database.is_none() || seat(run) == seat(&self.host_run)
    }
}

/// The part of a run's id that the runs on one data folder share.
fn seat(run: &str) -> &str {
    run.split_once('_').map_or(run, |(seat, _)| seat)
}

/// The database's time, and whether it is precise.
async fn read_clock(server: &Postgres) -> Result<(i64, bool), StartError> {
    let server = server.clone();
    let read = move || {
        let (session, mut readings) = (server.connect("clock")?, 1);
        loop {
            let (now_ms, took) = reading(&session)?;
            if took <= MAX_ROUND_TRIP || readings == MAX_READINGS {
                return Ok::<_, SqlError>((
                    now_ms + took.as_millis() as i64 / 2,
                    took <= MAX_ROUND_TRIP,
                    Instant::now(),
                ));
            }
            readings += 1;
        }
    };
    let (then_ms, precise, at) = spawn_blocking(read).await??;
    Ok((then_ms + at.elapsed().as_millis() as i64, precise))
}

fn reading(session: &Session) -> SqlResult<(i64, Duration)> {
    let (sql, asked) =
        ("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint", Instant::now());
    let now_ms = Conn::Postgres(session).one(sql, [], |row| row.get(0))?;
    Ok((now_ms.unwrap_or_default(), asked.elapsed()))
}
