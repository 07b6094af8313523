//! An index of a table that only grows, for keys that arrive in no order.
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
use rusqlite::{Connection, Row, params};
use sha2::{Digest, Sha256};

use super::{Db, Engine, Files, Schema, Sql, StoreError};
use crate::page::Page;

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

/// A table whose rows have a growing `seq`, and its columns to index, which never change. The first
/// is never null.
#[derive(Clone, Copy)]
pub struct Indexed {
    pub table: &'static str,
    pub columns: &'static [&'static str],
}

pub struct Index {
    store: Db,
    file: Db,
    indexed: Indexed,
    /// The entries that may not be in the file, oldest set first, each with its highest `seq`.
    recent: Mutex<Vec<(i64, BTreeSet<Entry>)>>,
    merged: AtomicI64,
    newest: AtomicI64,
    merging: AtomicBool,
}

fn key(column: usize, value: &[u8]) -> i64 {
    let hash = Sha256::new().chain_update([column as u8]).chain_update(value).finalize();
    i64::from_le_bytes(hash.first_chunk().copied().unwrap_or_default())
}

fn failure(cause: &str) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(
        rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_ERROR),
        Some(cause.into()),
    )
}

impl Index {
    pub async fn open(store: &Db, indexed: Indexed) -> Result<Arc<Self>, StoreError> {
        let schema = Schema { app: store.schema.app, migrations: &[TABLES] };
        let file = match &*store.engine {
            Engine::File { path, .. } => {
                Db::open_file(path.with_extension("index"), Files::Private, schema)?
            }
            Engine::Memory(_) => Db::in_memory(schema)?,
        };
        let (recent, merged, newest, merging) = Default::default();
        let index =
            Arc::new(Self { store: store.clone(), file, indexed, recent, merged, newest, merging });
        index.check_file().await?;
        let sql = format!("SELECT coalesce(max(seq), 0) FROM {}", indexed.table);
        let newest: i64 = store.read(|db| db.query_row(&sql, [], |row| row.get(0)))?;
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
        let mark = self
            .file
            .read(|db| db.one("SELECT key, seq FROM merged", [], |row| Entry::try_from(row)))?;
        match mark {
            Some(mark @ (_, seq)) if self.entries(seq - 1, 1).await?.first() == Some(&mark) => {
                self.merged.store(seq, Ordering::Relaxed);
                Ok(())
            }
            _ => {
                self.file.write(|db| db.execute_batch("DELETE FROM keys; DELETE FROM merged")).await
            }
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
            let read = move |row: &Row<'_>| -> rusqlite::Result<Vec<Entry>> {
                let seq = row.get(count)?;
                Ok((0..count)
                    .filter_map(|column| {
                        Some((key(column, row.get_ref(column).ok()?.as_bytes().ok()?), seq))
                    })
                    .collect())
            };
            let found = self.store.scan(move |db| db.all(&sql, [after], read)).await?.concat();
            let Some(&(_, last)) = found.last() else { break };
            after = last;
            entries.extend(found);
        }
        Ok(entries)
    }

    /// Adds a row. Call it in the write that inserts the row; if that is undone, no harm follows.
    pub fn add(&self, seq: i64, values: &[Option<&[u8]>]) -> rusqlite::Result<()> {
        if seq > self.newest.load(Ordering::Relaxed) + 1 {
            return Err(failure(
                "something else has written to the store; restart to index its rows",
            ));
        }
        if seq - self.merged() > MAX_UNMERGED {
            return Err(failure("the index is too far behind its table"));
        }
        let entries = values
            .iter()
            .enumerate()
            .filter_map(|(column, value)| Some((key(column, (*value)?), seq)));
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
            Engine::File { .. } => (merged / TABLE_PER_BATCH).clamp(MIN_BATCH, MAX_BATCH),
            Engine::Memory(_) => BATCH_IN_MEMORY,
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
        let mut entries = self.entries(self.merged(), 2 * MAX_BATCH).await?;
        let Some(&(_, last)) = entries.last() else { return Ok(()) };
        let mark = entries[entries.partition_point(|(_, seq)| *seq < last)];
        let entries = self.store.scan(move |_| Ok((entries.sort_unstable(), entries).1)).await?;
        for step in entries.chunks(STEP).map(<[_]>::to_vec) {
            let insert = |db: &Connection| {
                step.into_iter().try_for_each(|entry| {
                    db.run("INSERT OR IGNORE INTO keys VALUES (?, ?)", entry).map(drop)
                })
            };
            self.file.write_hot(insert, drop).await?;
        }
        self.file
            .write(move |db| db.run("REPLACE INTO merged (only, key, seq) VALUES (1, ?, ?)", mark))
            .await?;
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
    fn candidates(&self, key: i64, before: i64, limit: usize) -> Result<Vec<i64>, StoreError> {
        let mut found = self.in_memory(key, before, limit);
        let sql = "SELECT seq FROM keys WHERE key = ? AND seq < ? ORDER BY seq DESC";
        let stored = |db: &Connection| {
            db.prepare_cached(sql)?
                .query_map([key, before], |row| row.get(0))?
                .take(limit)
                .collect()
        };
        found.extend(self.file.read::<Vec<i64>>(stored)?);
        found.sort_unstable_by(|one, other| other.cmp(one));
        found.dedup();
        found.truncate(limit);
        Ok(found)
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
        mut read: impl FnMut(i64) -> rusqlite::Result<Option<T>>,
    ) -> rusqlite::Result<Option<T>> {
        let key = key(0, value);
        let mut first =
            |seqs: Vec<i64>| seqs.into_iter().find_map(|seq| read(seq).transpose()).transpose();
        if let Some(row) = first(self.in_memory(key, i64::MAX, usize::MAX))? {
            return Ok(Some(row));
        }
        let stored = self
            .file
            .read(|db| db.all("SELECT seq FROM keys WHERE key = ?", [key], |row| row.get(0)));
        first(stored.map_err(|error| failure(&error.cause))?)
    }

    /// A page of the rows that have `value` in `column`. `sql` gets a `seq` as `?1` and the value as
    /// `?2`, and may leave the row out.
    pub async fn page<T: Send + 'static>(
        self: &Arc<Self>,
        (column, value): (usize, String),
        sql: &'static str,
        page: Page,
        read: fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let (index, key, wanted) =
            (self.clone(), key(column, value.as_bytes()), page.rows() as usize);
        let scan = move |db: &Connection| {
            let (mut rows, mut before) = (Vec::new(), page.before);
            while rows.len() < wanted {
                let seqs = match index.candidates(key, before, wanted) {
                    Ok(seqs) if !seqs.is_empty() => seqs,
                    ended => return Ok(ended.map(|_| rows)),
                };
                for seq in seqs {
                    rows.extend(db.one(sql, params![seq, value], read)?.map(|row| (seq, row)));
                    before = seq;
                }
            }
            Ok(Ok(rows))
        };
        self.store.scan(scan).await?
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::page::PageQuery;

    const SCHEMA: Schema = Schema {
        app: "test",
        migrations: &["CREATE TABLE t (seq INTEGER PRIMARY KEY, id TEXT NOT NULL, owner TEXT)"],
    };
    const INDEXED: Indexed = Indexed { table: "t", columns: &["id", "owner"] };

    async fn insert(index: &Arc<Index>, id: String, owner: Option<String>, undone: bool) {
        let adding = index.clone();
        let insert = move |db: &Connection| {
            db.run("INSERT INTO t VALUES (NULL, ?, ?)", params![id, owner])?;
            adding.add(
                db.last_insert_rowid(),
                &[Some(id.as_bytes()), owner.as_ref().map(String::as_bytes)],
            )?;
            if undone { Err(rusqlite::Error::InvalidQuery) } else { Ok(()) }
        };
        assert_eq!(index.store.write(insert).await.is_err(), undone);
    }

    fn has(index: &Index, id: &str) -> bool {
        let read = |db: &Connection| {
            index.find(id.as_bytes(), |seq| {
                db.one("SELECT 1 FROM t WHERE seq = ? AND id = ?", params![seq, id], |_| Ok(()))
            })
        };
        index.store.read(read).unwrap().is_some()
    }

    #[tokio::test]
    async fn it_agrees_with_the_table_through_merges_restarts_restores_and_undone_writes() {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(7));
        let db = Db::open(folder.path(), SCHEMA).unwrap();
        let mut index = Index::open(&db, INDEXED).await.unwrap();
        for step in 0..400 {
            match rng.random_range(0..40) {
                0..=3 => index.merge().await.unwrap(),
                4 => index = Index::open(&db, INDEXED).await.unwrap(),
                5 => {
                    // An older copy of the table comes back, and grows past the mark unseen.
                    let sql = format!(
                        "UPDATE t SET id = id || '-{step}' WHERE seq > (SELECT max(seq) - 9 FROM t)"
                    );
                    db.write(move |db| db.run(&sql, [])).await.unwrap();
                    index = Index::open(&db, INDEXED).await.unwrap();
                }
                choice => {
                    insert(
                        &index,
                        step.to_string(),
                        (choice % 3 > 0).then(|| (choice % 2).to_string()),
                        choice < 10,
                    )
                    .await
                }
            }
            let rows = db
                .read(|db| {
                    db.all("SELECT seq, id, owner FROM t ORDER BY seq DESC", [], |row| {
                        <(i64, String, Option<String>)>::try_from(row)
                    })
                })
                .unwrap();
            assert!(
                rows.iter().step_by(1 + step % 7).all(|(_, id, _)| has(&index, id)),
                "step {step}"
            );
            assert_eq!(
                has(&index, &step.to_string()),
                rows.first().is_some_and(|(_, id, _)| *id == step.to_string())
            );

            let page =
                PageQuery { limit: Some(5), cursor: Some(rng.random_range(1..300).to_string()) }
                    .page()
                    .unwrap();
            let sql = "SELECT 1 FROM t WHERE seq = ?1 AND owner = ?2 AND seq % 3";
            let paged = index.page((1, "1".into()), sql, page, |_| Ok(())).await.unwrap();
            let wanted = rows.iter().filter(|(seq, _, owner)| {
                *seq < page.before && seq % 3 > 0 && owner.as_deref() == Some("1")
            });
            assert!(
                paged.iter().map(|(seq, ())| seq).take(6).eq(wanted.map(|(seq, ..)| seq).take(6)),
                "step {step}"
            );
        }
    }

    #[tokio::test]
    async fn a_row_that_it_was_not_told_of_stops_further_inserts() {
        let db = Db::in_memory(SCHEMA).unwrap();
        let index = Index::open(&db, INDEXED).await.unwrap();
        db.write(|db| db.run("INSERT INTO t VALUES (NULL, 'a', NULL)", [])).await.unwrap();
        assert!(index.add(2, &[Some(b"a")]).unwrap_err().to_string().contains("restart"));
    }
}
