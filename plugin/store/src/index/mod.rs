//! Finds the rows of a large table by id and by party. PostgreSQL has real indexes for that, and
//! SQLite has those of `merged`.

mod merged;

use std::{ops::Range, sync::Arc};

use self::merged::Merged;
use super::{Conn, Db, Row, SqlResult, StoreError, Value};
use crate::{Page, params};

/// A table whose rows have a growing `seq`, and its columns to index, which never change. The first
/// is `id`, which is unique and never null.
#[derive(Clone, Copy)]
pub struct Indexed {
    pub table: &'static str,
    pub columns: &'static [&'static str],
}

impl Indexed {
    /// The highest `seq`. A write numbers its new rows from there.
    pub fn newest(&self, db: Conn<'_>) -> SqlResult<i64> {
        let sql = format!("SELECT coalesce(max(seq), 0) FROM {}", self.table);
        Ok(db.one(&sql, [], |row| row.get(0))?.unwrap_or_default())
    }
}

pub struct Index {
    store: Db,
    indexed: Indexed,
    merged: Option<Arc<Merged>>,
    by_id: String,
}

impl Index {
    /// On SQLite, nothing else may insert into the table from here on.
    pub async fn open(store: &Db, indexed: Indexed) -> Result<Arc<Self>, StoreError> {
        let merged =
            if store.is_shared() { None } else { Some(Merged::open(store, indexed).await?) };
        let by_seq = if store.is_shared() { "" } else { " AND seq = ?" };
        let by_id = format!("SELECT * FROM {} WHERE id = ?{by_seq}", indexed.table);
        Ok(Arc::new(Self { store: store.clone(), indexed, merged, by_id }))
    }

    /// Adds a row. Call it in the write that inserts the row; if that is undone, no harm follows.
    pub fn add(&self, seq: i64, values: &[Option<&[u8]>]) -> SqlResult<()> {
        self.merged.as_ref().map_or(Ok(()), |merged| merged.add(seq, values))
    }

    /// Call it after a write.
    pub fn tend(&self) {
        self.merged.iter().for_each(Merged::tend);
    }

    /// The rows that have any of these ids, in no order.
    pub fn find<'a, T>(
        &self,
        db: Conn<'_>,
        ids: impl IntoIterator<Item = &'a [u8]>,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<T>> {
        let Some(merged) = &self.merged else {
            return db.each(
                &self.by_id,
                &ids.into_iter().map(|id| params![id]).collect::<Vec<_>>(),
                read,
            );
        };
        let find =
            |id| merged.find(id, |seq| db.one(&self.by_id, params![id, seq], read)).transpose();
        ids.into_iter().filter_map(find).collect()
    }

    /// Up to `limit` rows among `seqs` that have `value` in `column` and meet `condition`, newest
    /// first, each with its `seq`. `values` are the parameters of `condition`.
    pub fn rows<T>(
        &self,
        db: Conn<'_>,
        (column, value): (usize, &str),
        (condition, values): (&str, &[Value<'_>]),
        (mut seqs, limit): (Range<i64>, u32),
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> SqlResult<Vec<(i64, T)>> {
        let Indexed { table, columns } = self.indexed;
        let select = format!(
            "SELECT * FROM {table} WHERE {} = ? AND ({condition}) AND seq",
            columns[column]
        );
        let read = |row: Row<'_>| Ok((row.get(0)?, read(row)?));
        let with = |last: &[Value<'static>]| [&params![value], values, last].concat();
        let Some(merged) = &self.merged else {
            let sql = format!("{select} >= ? AND seq < ? ORDER BY seq DESC LIMIT ?");
            return db.all(&sql, with(&params![seqs.start, seqs.end, limit]), read);
        };
        let (sql, mut rows) = (format!("{select} = ?"), Vec::new());
        while rows.len() < limit as usize && !seqs.is_empty() {
            let found = merged.candidates(column, value.as_bytes(), seqs.end, limit as usize)?;
            let Some(&last) = found.last() else { break };
            let sets: Vec<_> = found
                .iter()
                .filter(|seq| seqs.contains(seq))
                .map(|&seq| with(&params![seq]))
                .collect();
            rows.extend(db.each(&sql, &sets, read)?);
            seqs.end = last;
        }
        rows.truncate(limit as usize);
        Ok(rows)
    }

    /// A page of [`Index::rows`].
    pub async fn page<T: Send + 'static>(
        self: &Arc<Self>,
        (column, value): (usize, String),
        condition: &'static str,
        page: Page,
        read: fn(Row<'_>) -> SqlResult<T>,
    ) -> Result<Vec<(i64, T)>, StoreError> {
        let index = self.clone();
        self.store
            .scan(move |db| {
                index.rows(
                    db,
                    (column, &value),
                    (condition, &[]),
                    (0..page.before, page.rows()),
                    read,
                )
            })
            .await
    }
}
