//! Time, in Unix milliseconds.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use tokio::time::Instant;

use crate::ApiError;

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

pub const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// The start of the UTC day that holds a time.
pub fn day_of(unix_ms: i64) -> i64 {
    unix_ms - unix_ms.rem_euclid(DAY_MS)
}

/// The UTC month that holds a time.
pub fn month_of(unix_ms: i64) -> Range<i64> {
    let date = jiff::tz::Offset::UTC
        .to_datetime(jiff::Timestamp::from_millisecond(unix_ms).unwrap_or_default());
    let start = day_of(unix_ms) - i64::from(date.day() - 1) * DAY_MS;
    start..start + i64::from(date.days_in_month()) * DAY_MS
}

/// Prints the UTC date of a time.
pub fn date(unix_ms: i64) -> String {
    rfc3339(unix_ms).split('T').next().unwrap_or_default().to_owned()
}

/// Reads a date, which spans its UTC day, or an RFC 3339 time, which spans nothing.
pub fn span(field: &str, typed: &str) -> Result<Range<i64>, ApiError> {
    let typed = typed.trim();
    let (time, length) = if typed.len() <= 10 {
        (format!("{typed}T00:00:00Z"), DAY_MS)
    } else {
        (typed.to_owned(), 0)
    };
    let start = time.parse::<jiff::Timestamp>().map_err(|_| {
        ApiError::invalid(format!(
            "{field}: write a date like 2026-01-15, or a time like 2026-01-15T09:30:00Z"
        ))
    })?;
    Ok(start.as_millisecond()..start.as_millisecond() + length)
}

/// From the start of `from` to the end of `to`. Either may be left out.
pub fn period(from: Option<&str>, to: Option<&str>) -> Result<Range<i64>, ApiError> {
    let start = from.map_or(Ok(0), |from| span("from", from).map(|span| span.start))?;
    let end = to.map_or(Ok(i64::MAX), |to| span("to", to).map(|span| span.end))?;
    if start >= end { Err(ApiError::invalid("to: must be after `from`")) } else { Ok(start..end) }
}
