//! The memory that one tool call takes, counted against its caller as the result arrives.

use std::{io, sync::Arc};

use axum::body::Bytes;
use farebox_kit::{
    ApiError,
    limits::{SMALL_BODY_BYTES, Share},
    outbound,
};
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::MAX_RESULT_BYTES;

/// A result is held as it was read, and again as it is passed on.
const COPIES: usize = 2;

#[derive(Clone, Default)]
pub struct CallMemory(Arc<Mutex<(Share, Option<ApiError>)>>);

impl CallMemory {
    pub fn new(share: Share) -> Self {
        Self(Arc::new(Mutex::new((share, None))))
    }

    /// Passes a result on, until it is too large or there is no room for it.
    pub(crate) fn count<E, S: Stream<Item = Result<Bytes, E>>>(
        &self,
        result: S,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<E, S> {
        let (memory, mut read_bytes) = (self.0.clone(), 0);
        result.map(move |data| {
            let (data, before) = (data.map_err(|_| io::ErrorKind::UnexpectedEof)?, read_bytes);
            read_bytes += data.len();
            let (share, refusal) = &mut *memory.lock();
            let more_bytes = read_bytes.saturating_sub(before.max(SMALL_BODY_BYTES));
            *refusal = share.grow(COPIES * more_bytes).err();
            let fits = refusal.is_none() && read_bytes <= MAX_RESULT_BYTES;
            fits.then_some(data).ok_or_else(|| io::ErrorKind::FileTooLarge.into())
        })
    }

    /// Reads a whole result.
    pub async fn read<E>(
        &self,
        result: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Vec<u8>, ApiError> {
        let read = self.count(result).map_ok(Vec::from).try_concat().await;
        read.map_err(|_| self.refusal().unwrap_or_else(outbound::failed))
    }

    /// Why a result was cut off, if that was for want of room.
    pub(crate) fn refusal(&self) -> Option<ApiError> {
        self.0.lock().1.clone()
    }

    /// All that has been counted, to be held until the answer is sent.
    pub fn into_share(self) -> Share {
        std::mem::take(&mut self.0.lock().0)
    }
}
