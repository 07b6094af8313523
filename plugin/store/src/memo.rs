//! Remembers look-ups in a store that seldom changes, until it next does.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{Conn, Db, SqlResult, StoreError};

const MAX_ENTRIES: usize = 4096;
const MAX_KEY_BYTES: usize = 64;

/// The results of one query, by its key. A change by this process empties it at once, and one by
/// another replica within a quarter of a second. It answers nothing while the store cannot.
pub struct Memo<V>(Mutex<(u64, Known<V>)>);

type Known<V> = HashMap<Box<[u8]>, V>;

impl<V> Default for Memo<V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<V: Clone + Send + 'static> Memo<V> {
    pub async fn read<K>(
        &self,
        db: &Db,
        key: &K,
        query: fn(Conn<'_>, &K::Owned) -> SqlResult<V>,
    ) -> Result<V, StoreError>
    where
        K: AsRef<[u8]> + ToOwned<Owned: Send + 'static> + Sync + ?Sized + 'static,
    {
        let changes = db.changes().await?;
        if let (as_of, known) = &*self.0.lock()
            && *as_of == changes
            && let Some(value) = known.get(key.as_ref())
        {
            return Ok(value.clone());
        }
        let owned = key.to_owned();
        let value = Box::pin(db.read(move |db| query(db, &owned))).await?;
        let (as_of, known) = &mut *self.0.lock();
        if *as_of < changes || known.len() >= MAX_ENTRIES {
            known.clear();
            *as_of = changes.max(*as_of);
        }
        if *as_of == changes && key.as_ref().len() <= MAX_KEY_BYTES {
            known.insert(key.as_ref().into(), value.clone());
        }
        Ok(value)
    }
}
