//! Time, in Unix milliseconds.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use tokio::time::Instant;

/// The wall clock, and a steady one for deadlines.
#[derive(Clone)]
pub struct Clock {
    wall: Arc<dyn Fn() -> i64 + Send + Sync>,
    started_ms: i64,
    started: Instant,
}

impl Clock {
    pub fn system() -> Self {
        Self::reading(|| {
            SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |t| t.as_millis() as i64)
        })
    }

    /// A clock whose wall time comes from `wall`.
    pub fn reading(wall: impl Fn() -> i64 + Send + Sync + 'static) -> Self {
        Self { started_ms: wall(), started: Instant::now(), wall: Arc::new(wall) }
    }

    /// For records, and for the validity of signatures.
    pub fn wall_ms(&self) -> i64 {
        (self.wall)()
    }

    /// For leases: it starts at the wall time and never jumps, so setting the system clock cannot
    /// end a lease while its handler runs.
    pub fn steady_ms(&self) -> i64 {
        self.started_ms + self.started.elapsed().as_millis() as i64
    }
}

/// Prints a time as RFC 3339 in UTC, to the millisecond.
pub fn rfc3339(unix_ms: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default())
}
