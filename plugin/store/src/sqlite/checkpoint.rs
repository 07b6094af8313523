//! Copies the write-ahead log into its database on a thread of its own, so that no payment waits
//! for that. The writer copies only the last few pages, after which the log starts again.

use std::{
    fs::File,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{SyncSender, sync_channel},
    },
    thread,
};

use rusqlite::Connection;

use super::{connect, joined::Joined};

/// How many commits make a checkpoint due. Each logs about ten pages under load.
const COMMITS: usize = 200;
/// If the thread falls this many pages behind, the writer does the work itself.
const MAX_LOG_PAGES: u32 = 16_384;
/// Each pass copies what was logged during the one before.
const PASSES: usize = 2;

pub struct Checkpointer {
    // Fields drop in order: the thread ends before the file closes.
    due: SyncSender<()>,
    _thread: Joined,
    /// Closing it drops this process's locks on the database, so it outlives every connection.
    _file: Arc<File>,
    nearly_done: Arc<AtomicBool>,
    commits: usize,
}

fn checkpoint(connection: &Connection) {
    // A failure loses nothing, and the next commit reports a broken disk.
    let _ = connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
}

impl Checkpointer {
    pub fn start(
        app: &str,
        path: &Path,
        writer: &Connection,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        writer.pragma_update(None, "wal_autocheckpoint", MAX_LOG_PAGES)?;
        let (connection, file) = (connect(path)?, Arc::new(File::open(path)?));
        let ((due, asked), nearly_done) = (sync_channel(1), Arc::<AtomicBool>::default());
        let (done, synced) = (nearly_done.clone(), file.clone());
        let thread = thread::Builder::new().name(format!("{app}-checkpoint")).spawn(move || {
            for () in asked {
                for _ in 0..PASSES {
                    checkpoint(&connection);
                    // SQLite syncs only when it has caught up, which would leave it to the writer.
                    let _ = synced.sync_data();
                }
                done.store(true, Ordering::Relaxed);
            }
        })?;
        Ok(Self { due, _thread: Joined::new(thread), _file: file, nearly_done, commits: 0 })
    }

    /// Call it on the writer's connection.
    pub fn after_commit(&mut self, writer: &Connection) {
        if self.nearly_done.swap(false, Ordering::Relaxed) {
            checkpoint(writer);
        }
        self.commits += 1;
        if self.commits.is_multiple_of(COMMITS) {
            let _ = self.due.try_send(());
        }
    }
}
