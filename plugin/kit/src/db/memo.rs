//! Remembers look-ups in a store that seldom changes, until it next does.

use std::{collections::HashMap, sync::atomic::Ordering};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::{Db, StoreError};

const MAX_ENTRIES: usize = 4096;
const MAX_KEY_BYTES: usize = 64;

/// The results of one query, by its key. It is never stale, since only this process writes the
/// store, and every commit empties it.
pub struct Memo<V>(Mutex<(u64, Known<V>)>);

type Known<V> = HashMap<Box<[u8]>, V>;

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone> Memo<V> {
    pub fn read(
        &self,
        db: &Db,
        key: impl AsRef<[u8]>,
        query: impl FnOnce(&Connection) -> rusqlite::Result<V>,
    ) -> Result<V, StoreError> {
        let (key, commits) = (key.as_ref(), db.commits.load(Ordering::Acquire));
        if let (as_of, known) = &*self.0.lock()
            && *as_of == commits
            && let Some(value) = known.get(key)
        {
            return Ok(value.clone());
        }
        let value = db.read(query)?;
        let (as_of, known) = &mut *self.0.lock();
        if *as_of < commits || known.len() >= MAX_ENTRIES {
            known.clear();
            *as_of = commits.max(*as_of);
        }
        if *as_of == commits && key.len() <= MAX_KEY_BYTES {
            known.insert(key.into(), value.clone());
        }
        Ok(value)
    }
}
