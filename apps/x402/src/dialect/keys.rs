//! The keys that sign quotes and bind challenges, and their rotation.

use std::sync::Arc;

use farebox_kit::{Context, db::StoreError};
use farebox_plane::Unavailable;
use farebox_wire::quote_token;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::store::Quotes;

const REREAD_MS: i64 = 500;
/// A new key is published for this long before it signs, so that every replica knows it by then.
const NOTICE_MS: i64 = 2_000;

pub struct Key {
    pub quotes: quote_token::Key,
    /// For the HMAC of Payment authentication.
    pub binding: Vec<u8>,
    created_ms: i64,
}

impl Key {
    fn new(seed: [u8; 32], created_ms: i64) -> Self {
        let derive =
            |purpose: &str| Sha256::new().chain_update(purpose).chain_update(seed).finalize();
        Self {
            quotes: quote_token::Key::new(&derive("quotes").into()),
            binding: derive("binding").to_vec(),
            created_ms,
        }
    }
}

/// The keys that verify, newest first, and which of them signs.
pub struct Live {
    pub all: Vec<Key>,
    signing: usize,
}

impl Live {
    pub fn signing(&self) -> &Key {
        &self.all[self.signing]
    }
}

pub struct Keyring {
    pub store: Arc<dyn Quotes>,
    read: Mutex<Option<(i64, Arc<Live>)>>,
    context: Context,
}

impl Keyring {
    pub fn new(store: Arc<dyn Quotes>, context: &Context) -> Self {
        Self { store, read: Mutex::default(), context: context.clone() }
    }

    /// Makes the first key, unless there is one.
    pub async fn ensure_key(&self) -> Result<(), StoreError> {
        self.store.add_key(rand::random(), self.context.clock.wall_ms(), true).await
    }

    /// Adds a key, and returns its id.
    pub async fn rotate(&self) -> Result<String, StoreError> {
        let (seed, now_ms) = (rand::random(), self.context.clock.wall_ms());
        self.store.add_key(seed, now_ms, false).await?;
        self.read.lock().take();
        Ok(Key::new(seed, now_ms).quotes.id)
    }

    pub async fn live(&self) -> Result<Arc<Live>, Unavailable> {
        let (asked_ms, now_ms) = (self.context.clock.steady_ms(), self.context.clock.wall_ms());
        if let Some((_, live)) =
            self.read.lock().as_ref().filter(|(at_ms, _)| asked_ms < at_ms + REREAD_MS)
        {
            return Ok(live.clone());
        }
        let mut all: Vec<_> = self
            .store
            .keys()
            .await?
            .into_iter()
            .map(|(seed, created_ms)| Key::new(seed, created_ms))
            .collect();
        let oldest = all
            .len()
            .checked_sub(1)
            .ok_or_else(|| Unavailable::new("x402", "it has no key for quotes"))?;
        let first_older_than = |age_ms: i64| {
            all.iter().position(|key| key.created_ms + age_ms <= now_ms).unwrap_or(oldest)
        };
        let (signing, last) = (
            first_older_than(NOTICE_MS),
            first_older_than(
                NOTICE_MS + REREAD_MS + self.context.config.quotes.rotation_ms.0 as i64,
            ),
        );
        all.truncate(last + 1);
        let live = Arc::new(Live { all, signing });
        *self.read.lock() = Some((asked_ms, live.clone()));
        Ok(live)
    }
}
