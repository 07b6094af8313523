//! On SQLite, an index of a table that grows at its end, for keys that arrive in no order.
//!
//! An SQL index on such a key dirties a page of its own for each row, and every commit must write
//! it. This one keeps the newest rows' keys in memory, and merges them in sorted batches into a
//! file beside the store. It holds nothing that the table does not: start-up reads the rows that
//! were not merged, and rebuilds a file that is missing or belongs to another table.
//!
//! It gives candidates. The caller reads each row, and checks that it has the value.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Indexed;
use crate::{Conn, Db, Engine, Files, Row, Schema, SqlError, SqlResult, StoreError, params};

const TABLES: &str = "
    CREATE TABLE keys (key INTEGER, seq INTEGER, PRIMARY KEY (key, seq)) STRICT, WITHOUT ROWID;
    -- The last row that is merged, and its first key.
    CREATE TABLE merged (only INTEGER PRIMARY KEY, seq INTEGER NOT NULL, key INTEGER NOT NULL) STRICT;";

/// A merge rewrites most of the file, so a larger table merges more rows at a time.
const MIN_BATCH: i64 = 16_384;
const MAX_BATCH: i64 = 196_608;
/// While merges fail, writes stop here, and so does the growth of memory.
const MAX_UNMERGED: i64 = 5 * MAX_BATCH;
const MAX_SETS: usize = 4;
const TABLE_PER_BATCH: i64 = 40;
/// Small, so that tests merge often.
const BATCH_IN_MEMORY: i64 = 8;
/// How much of a merge is done in one transaction.
const STEP: usize = 4096;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A hash of a column's number and its value, and the row's `seq`.
type Entry = (i64, i64);

pub struct Merged {
    store: Db,
    file: Db,
    indexed: Indexed,
    /// The entries that may not be in the file, oldest set first, each with its highest `seq`.
    recent: Mutex<Vec<(i64, BTreeSet<Entry>)>>,
    merged: AtomicI64,
    newest: AtomicI64,
    merging: AtomicBool,
}

/// The count of columns is hashed too, so that a file from before a column was added is rebuilt.
fn key(columns: &[&str], column: usize, value: &[u8]) -> i64 {
    let hash = Sha256::new()
        .chain_update([columns.len() as u8, column as u8])
        .chain_update(value)
        .finalize();
    i64::from_le_bytes(hash.first_chunk().copied().unwrap_or_default())
}

impl Merged {
    pub async fn open(store: &Db, indexed: Indexed) -> Result<Arc<Self>, StoreError> {
        let schema = Schema { app: store.schema.app, migrations: &[TABLES] };
        let file = match &*store.engine {
            Engine::File(readers, _) => {
                Db::open_file(readers.path.with_extension("index"), Files::Private, schema)?
            }
            _ => Db::in_memory(schema)?,
        };
        let (recent, merged, newest, merging) = Default::default();
        let index =
            Arc::new(Self { store: store.clone(), file, indexed, recent, merged, newest, merging });
        index.check_file().await?;
        let newest = store.read_here(|db| indexed.newest(db))?;
        while newest - index.merged() > 2 * MAX_BATCH {
            index.merge().await?;
        }
        let entries = index.entries(index.merged(), i64::MAX).await?;
        index.recent.lock().push((newest, entries.into_iter().collect()));
        index.newest.store(newest, Ordering::Relaxed);
        Ok(index)
    }

    fn merged(&self) -> i64 {
        self.merged.load(Ordering::Relaxed)
    }

    /// Empties the file unless its last row is still the table's, as it is not after a restore.
    async fn check_file(&self) -> Result<(), StoreError> {
        let mark = self.file.read_here(|db| {
            db.one("SELECT key, seq FROM merged", [], |row| Ok((row.get(0)?, row.get(1)?)))
        })?;
        match mark {
            Some(mark @ (_, seq)) if self.entries(seq - 1, 1).await?.first() == Some(&mark) => {
                self.merged.store(seq, Ordering::Relaxed);
                Ok(())
            }
            _ => self.file.write(|db| db.script("DELETE FROM keys; DELETE FROM merged")).await,
        }
    }

    /// The entries of up to about `rows` committed rows that follow `after`, in the table's order.
    async fn entries(&self, mut after: i64, rows: i64) -> Result<Vec<Entry>, StoreError> {
        let (Indexed { table, columns }, mut entries) = (self.indexed, Vec::new());
        let step = rows.min(STEP as i64);
        let sql = format!(
            "SELECT {}, seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT {step}",
            columns.join(", ")
        );
        for _ in 0..rows / step {
            let (sql, count) = (sql.clone(), columns.len());
            let read = move |row: Row<'_>| -> SqlResult<Vec<Entry>> {
                let seq = row.get(count)?;
                Ok((0..count)
                    .filter_map(|column| {
                        Some((key(columns, column, row.raw(column).ok()?.as_bytes().ok()?), seq))
                    })
                    .collect())
            };
            let found =
                self.store.scan(move |db| db.all(&sql, params![after], read)).await?.concat();
            let Some(&(_, last)) = found.last() else { break };
            after = last;
            entries.extend(found);
        }
        Ok(entries)
    }

    /// Adds a row. Call it in the write that inserts the row; if that is undone, no harm follows.
    pub fn add(&self, seq: i64, values: &[Option<&[u8]>]) -> SqlResult<()> {
        if seq > self.newest.load(Ordering::Relaxed) + 1 {
            return Err(SqlError(
                "something else has written to the store; restart to index its rows".into(),
            ));
        }
        if seq - self.merged() > MAX_UNMERGED {
            return Err(SqlError("the index is too far behind its table".into()));
        }
        let entries = values.iter().enumerate().filter_map(|(column, value)| {
            Some((key(self.indexed.columns, column, (*value)?), seq))
        });
        if let Some((highest, set)) = self.recent.lock().last_mut() {
            *highest = seq.max(*highest);
            set.extend(entries);
        }
        self.newest.store(seq, Ordering::Relaxed);
        Ok(())
    }

    /// Starts a merge in the background, if one is due. Call it after a write.
    pub fn tend(self: &Arc<Self>) {
        let (newest, merged) = (self.newest.load(Ordering::Relaxed), self.merged());
        let batch = match &*self.store.engine {
            Engine::File(..) => (merged / TABLE_PER_BATCH).clamp(MIN_BATCH, MAX_BATCH),
            _ => BATCH_IN_MEMORY,
        };
        if newest - merged < batch || self.merging.swap(true, Ordering::Acquire) {
            return;
        }
        let index = self.clone();
        tokio::spawn(async move {
            if let Err(error) = index.merge().await {
                tracing::warn!(app = error.app, cause = error.cause, "the index was not merged");
                tokio::time::sleep(RETRY_AFTER).await;
            }
            index.merging.store(false, Ordering::Release);
        });
    }

    async fn merge(&self) -> Result<(), StoreError> {
        if self.recent.lock().len() < MAX_SETS {
            self.recent.lock().push(Default::default());
        }
        let entries = self.entries(self.merged(), 2 * MAX_BATCH).await?;
        let Some(&(_, last)) = entries.last() else { return Ok(()) };
        let mark = entries[entries.partition_point(|(_, seq)| *seq < last)];
        let unsorted = Mutex::new(entries);
        let sort = move |_: Conn<'_>| {
            let mut entries = std::mem::take(&mut *unsorted.lock());
            entries.sort_unstable();
            Ok(entries)
        };
        let entries = self.store.scan(sort).await?;
        for step in entries.chunks(STEP) {
            let step: Vec<_> = step.iter().map(|&(key, seq)| params![key, seq]).collect();
            self.file
                .write_hot(move |db| db.run_each("INSERT OR IGNORE INTO keys VALUES (?, ?)", &step))
                .await?;
        }
        let sql = "REPLACE INTO merged (only, key, seq) VALUES (1, ?, ?)";
        self.file.write(move |db| db.run(sql, params![mark.0, mark.1])).await?;
        self.merged.store(last, Ordering::Relaxed);
        // Freed outside the lock. The newest set stays, to be added to.
        let _done: Vec<_> = {
            let mut recent = self.recent.lock();
            let older = recent.len() - 1;
            recent.extract_if(..older, |(highest, _)| *highest <= last).collect()
        };
        Ok(())
    }

    /// The `seq`s below `before` that may have `value` in `column`, newest first. Memory is read
    /// before the file, so an entry that moves meanwhile is found in one of them.
    pub fn candidates(
        &self,
        column: usize,
        value: &[u8],
        before: i64,
        limit: usize,
    ) -> SqlResult<Vec<i64>> {
        let key = key(self.indexed.columns, column, value);
        let mut found = self.in_memory(key, before, limit);
        found.extend(self.in_file(key, before, limit)?);
        found.sort_unstable_by(|one, other| other.cmp(one));
        found.dedup();
        found.truncate(limit);
        Ok(found)
    }

    fn in_file(&self, key: i64, before: i64, limit: usize) -> SqlResult<Vec<i64>> {
        // A LIMIT that is a parameter would have SQLite plan the statement again each time.
        let read = |db: Conn<'_>| {
            let Conn::Sqlite(db) = db else { return Ok(Vec::new()) };
            let mut statement = db.prepare_cached(
                "SELECT seq FROM keys WHERE key = ? AND seq < ? ORDER BY seq DESC",
            )?;
            let seqs = statement.query_map([key, before], |row| row.get(0))?;
            Ok(seqs.take(limit).collect::<Result<_, _>>()?)
        };
        self.file.read_here(read).map_err(|error| SqlError(error.cause))
    }

    fn in_memory(&self, key: i64, before: i64, limit: usize) -> Vec<i64> {
        let recent = self.recent.lock();
        let sets = recent.iter().map(|(_, set)| set.range((key, i64::MIN)..(key, before)));
        sets.flat_map(|range| range.rev().take(limit)).map(|(_, seq)| *seq).collect()
    }

    /// The row whose first column, which is unique, has `value`. `read` gives it if a `seq` has it.
    pub fn find<T>(
        &self,
        value: &[u8],
        mut read: impl FnMut(i64) -> SqlResult<Option<T>>,
    ) -> SqlResult<Option<T>> {
        let key = key(self.indexed.columns, 0, value);
        let mut first =
            |seqs: Vec<i64>| seqs.into_iter().find_map(|seq| read(seq).transpose()).transpose();
        if let Some(row) = first(self.in_memory(key, i64::MAX, usize::MAX))? {
            return Ok(Some(row));
        }
        first(self.in_file(key, i64::MAX, usize::MAX)?)
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
