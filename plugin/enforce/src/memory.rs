//! The memory that bodies may take while they are held whole, for one address and in all.

use std::sync::Arc;

use axum::body::Bytes;

use crate::quota::{Quota, Share};

/// The default for all callers together.
pub const DEFAULT_MAX_HELD_BYTES: usize = 256 * 1024 * 1024;
/// The default for one address.
pub const DEFAULT_MAX_HELD_BYTES_PER_ADDRESS: usize = 32 * 1024 * 1024;

/// The two quotas.
#[derive(Clone)]
pub struct Memory {
    all: Arc<Quota>,
    per_address: Arc<Quota>,
}

impl Memory {
    /// With nothing held.
    pub fn new(max_bytes: usize, max_bytes_per_address: usize) -> Self {
        Self {
            all: Quota::new("limits.max_held_bytes", max_bytes),
            per_address: Quota::new("limits.max_held_bytes_per_address", max_bytes_per_address),
        }
    }

    /// New quotas, whose limits are raised if a body of this size needs that.
    pub fn fitting(&self, body_bytes: usize) -> Self {
        Self::new(self.all.max().max(body_bytes), self.per_address.max().max(body_bytes))
    }

    /// An empty share for the caller at `address`, if that is known.
    pub fn share(&self, address: Option<&str>) -> Share {
        Share::default().of(&self.per_address, address).of_all(&self.all)
    }
}

struct Counted<T> {
    bytes: T,
    _share: Share,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Counted<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Keeps `share` for as long as any part of `bytes` is in use.
pub fn counted(bytes: impl AsRef<[u8]> + Send + 'static, share: Share) -> Bytes {
    Bytes::from_owner(Counted { bytes, _share: share })
}
