//! Copies a running server's SQLite files as they all are at one instant.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use farebox_kit::db::Schema;
use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};

/// A busy writer lets go of its lock only for moments, so SQLite's own backoff would miss them.
fn try_again(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_micros(100));
    attempts < 20_000
}

/// Holds every store's write lock just long enough to start a read of each. The copy is then what
/// a power cut would have left, which start-up knows how to finish.
pub fn take(data_dir: &Path, schemas: &[Schema], to: &Path) -> Result<()> {
    let open = || {
        schemas
            .iter()
            .map(|schema| Connection::open(schema.path(data_dir)))
            .collect::<Result<Vec<_>, _>>()
    };
    let (mut locks, views) = (open()?, open()?);
    for (lock, schema) in locks.iter_mut().zip(schemas) {
        lock.busy_handler(Some(try_again))?;
        lock.execute_batch("BEGIN IMMEDIATE")
            .with_context(|| format!("cannot pause {}", schema.app))?;
    }
    for view in &views {
        view.execute_batch("BEGIN")?;
        view.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    }
    locks.iter().try_for_each(|lock| lock.execute_batch("ROLLBACK"))?;
    for (view, schema) in views.iter().zip(schemas) {
        let mut copy = Connection::open(schema.path(to))?;
        ensure!(
            Backup::new(view, &mut copy)?.step(-1)? == StepResult::Done,
            "{} was not copied whole",
            schema.app
        );
        copy.execute_batch("PRAGMA journal_mode = DELETE")?;
        super::unmark(&copy)?;
        drop(copy);
        File::open(schema.path(to))?.sync_all()?;
    }
    Ok(())
}
