//! Refuses a pooler that gives one client's statements to several sessions, as PgBouncer does in
//! transaction mode. A store's schema and deadlines are settings of its session.

use std::sync::atomic::Ordering;

use super::Postgres;
use crate::{SqlError, SqlResult};

/// On a busy pooler, one round can find the same two sessions by chance.
const ROUNDS: usize = 4;

impl Postgres {
    /// Checks once, with two connections. Each must keep a session of its own.
    pub(super) fn refuse_shared_sessions(&self) -> SqlResult<()> {
        if self.has_own_sessions.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (first, second) = (self.connect_bare()?, self.connect_bare()?);
        let own = first.first_value("SELECT pg_backend_pid()")?;
        for _ in 0..ROUNDS {
            let other = second.first_value("BEGIN; SELECT pg_backend_pid()")?;
            if other == own || first.first_value("SELECT pg_backend_pid()")? != own {
                return Err(SqlError::failed(
                    "the database's URL leads to a pooler in transaction mode; use session mode, or connect directly",
                ));
            }
            second.script("ROLLBACK")?;
        }
        self.has_own_sessions.store(true, Ordering::Relaxed);
        Ok(())
    }
}
