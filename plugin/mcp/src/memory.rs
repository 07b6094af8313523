//! The memory that one tool call takes, counted against its caller as the result arrives.
//!
//! A result is never refused for want of room, since its tool has run by then. One that does not fit
//! waits for a turn instead, so that few are read at once.

use std::{io, sync::Arc, time::Duration};

use axum::body::Bytes;
use farebox_kit::{
    ApiError,
    limits::{SMALL_BODY_BYTES, Share},
    outbound,
};
use futures_util::{Stream, TryStreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::MAX_RESULT_BYTES;

/// A result is held as it was read, and again as it is passed on.
const COPIES: usize = 2;
/// The time between two results that do not fit.
const TURN: Duration = Duration::from_millis(100);
/// No wait is longer, so that a queue cannot make a call that has run time out and go unpaid.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct CallMemory(Arc<Mutex<Counted>>);

#[derive(Default)]
struct Counted {
    share: Share,
    has_had_turn: bool,
}

fn next_turn() -> Instant {
    static NEXT: Mutex<Option<Instant>> = Mutex::new(None);
    let (mut next, now) = (NEXT.lock(), Instant::now());
    let turn = next.unwrap_or(now).clamp(now, now + MAX_WAIT);
    *next = Some(turn + TURN);
    turn
}

impl Counted {
    /// Gives the time to wait for, if this is the first piece that does not fit.
    fn add(&mut self, bytes: usize) -> Option<Instant> {
        if !self.has_had_turn && self.share.grow(bytes).is_ok() {
            return None;
        }
        self.share = std::mem::take(&mut self.share).take_regardless(bytes);
        (!std::mem::replace(&mut self.has_had_turn, true)).then(next_turn)
    }
}

impl CallMemory {
    pub fn new(share: Share) -> Self {
        Self(Arc::new(Mutex::new(Counted { share, has_had_turn: false })))
    }

    /// Passes a result on, until it is too large.
    pub(crate) fn count<E, S: Stream<Item = Result<Bytes, E>>>(
        &self,
        result: S,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<E, S> {
        let (counted, mut read_bytes) = (self.0.clone(), 0);
        result.map_err(|_| io::Error::from(io::ErrorKind::UnexpectedEof)).and_then(move |data| {
            let before = read_bytes.max(SMALL_BODY_BYTES);
            read_bytes += data.len();
            let turn = counted.lock().add(COPIES * read_bytes.saturating_sub(before));
            let fits = read_bytes <= MAX_RESULT_BYTES;
            async move {
                if let Some(turn) = turn {
                    sleep_until(turn).await;
                }
                fits.then_some(data).ok_or_else(|| io::ErrorKind::FileTooLarge.into())
            }
        })
    }

    /// Reads a whole result.
    pub async fn read<E>(
        &self,
        result: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Vec<u8>, ApiError> {
        self.count(result).map_ok(Vec::from).try_concat().await.map_err(|_| outbound::failed())
    }

    /// All that has been counted, to be held until the answer is sent.
    pub fn into_share(self) -> Share {
        std::mem::take(&mut self.0.lock().share)
    }
}
