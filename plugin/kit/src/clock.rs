//! Time, in Unix milliseconds.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use tokio::time::Instant;

/// The wall clock, and a steady one for deadlines.
#[derive(Clone)]
pub struct Clock {
    wall: Arc<dyn Fn() -> i64 + Send + Sync>,
    started_ms: i64,
    started: Instant,
    /// How far the database's clock is ahead of the steady one, once this follows it.
    lead_ms: Option<Arc<AtomicI64>>,
}

impl Clock {
    pub fn system() -> Self {
        Self::reading(|| {
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_millis() as i64)
        })
    }

    /// A clock whose wall time comes from `wall`.
    pub fn reading(wall: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { started_ms: wall(), started: Instant::now(), wall: Arc::new(wall), lead_ms: None }
    }

    /// A clock that keeps the time of a database, which all its replicas then agree on.
    pub(crate) fn following(database_ms: i64) -> Self {
        Self {
            started_ms: database_ms,
            started: Instant::now(),
            lead_ms: Some(Arc::default()),
            ..Self::system()
        }
    }

    /// Corrects the drift since the last reading of the database's clock.
    pub(crate) fn follow(&self, database_ms: i64) {
        if let Some(lead_ms) = &self.lead_ms {
            lead_ms.fetch_add(database_ms - self.steady_ms(), Ordering::Relaxed);
        }
    }

    /// For records, and for the validity of signatures.
    pub fn wall_ms(&self) -> i64 {
        if self.lead_ms.is_some() { self.steady_ms() } else { (self.wall)() }
    }

    /// For leases: it starts at the wall time and never jumps, so setting the system clock cannot
    /// end a lease while its handler runs. Replicas follow their database's clock instead.
    pub fn steady_ms(&self) -> i64 {
        let lead_ms = self.lead_ms.as_ref().map_or(0, |lead_ms| lead_ms.load(Ordering::Relaxed));
        self.started_ms + lead_ms + self.started.elapsed().as_millis() as i64
    }
}

/// Prints a time as RFC 3339 in UTC, to the millisecond.
pub fn rfc3339(unix_ms: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}
