//! Reads a body, within limits of size, time and memory.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    mem::{replace, take},
    time::Duration,
};

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{ApiError, memory::counted, quota::Share};

/// The limit unless another is set.
pub const DEFAULT_MAX_BODY_BYTES: usize = 8 * 1024 * 1024;
/// This much of a body is held without being counted, so no flood of large ones stops a small one.
pub const SMALL_BODY_BYTES: usize = 16 * 1024;
/// A body has this long to arrive, and a second more for each [`SLOWEST_BYTES_A_SECOND`] that has.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_A_SECOND: usize = 64 * 1024;
/// A caller's large bodies are read at 200 MB a second in all, which leaves time for payments.
const NANOS_PER_BYTE: u64 = 5;
/// Callers share these paces by a hash.
const PACES: usize = 256;
/// An unfinished body is kept in blocks of this size. One buffer that grows takes several times
/// what it holds.
const BLOCK_BYTES: usize = 32 * 1024;

/// Reads a whole request body of at most `max_bytes`.
pub async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    Upload::new(body, max_bytes, "")?.hold(Share::default()).await
}

/// A body that is still arriving.
pub struct Upload {
    body: Body,
    /// What has been read, and not yet passed on.
    start: Vec<u8>,
    read_bytes: usize,
    unpaced_bytes: usize,
    max_bytes: usize,
    deadline: Instant,
    pace: usize,
    /// Unknown callers share one pace, so a body of theirs that is wanted does not wait for it.
    is_paced: bool,
}

fn too_large(max_bytes: usize) -> ApiError {
    let message = format!("the body is over the limit of {max_bytes} bytes");
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
}

impl Upload {
    /// Refuses one that says it is over `max_bytes`. `client` is its caller's address, if known.
    pub fn new(body: Body, max_bytes: usize, client: &str) -> Result<Self, ApiError> {
        if body.size_hint().lower() > max_bytes as u64 {
            return Err(too_large(max_bytes));
        }
        let deadline = Instant::now() + BODY_TIMEOUT;
        let mut hash = DefaultHasher::new();
        client.hash(&mut hash);
        let pace = hash.finish() as usize % PACES;
        Ok(Self {
            body,
            start: Vec::new(),
            read_bytes: 0,
            unpaced_bytes: 0,
            max_bytes,
            deadline,
            pace,
            is_paced: !client.is_empty(),
        })
    }

    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        if self.body.is_end_stream() {
            return Ok(None);
        }
        if self.is_paced && self.read_bytes > SMALL_BODY_BYTES {
            Box::pin(self.wait_for_turn()).await;
        }
        let deadline =
            self.deadline + Duration::from_secs((self.read_bytes / SLOWEST_BYTES_A_SECOND) as u64);
        let frame = Box::pin(timeout_at(deadline, self.body.frame())).await.map_err(|_| {
            ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                "timeout",
                "the body took too long to arrive",
            )
        })?;
        let Some(frame) = frame else {
            self.body = Body::empty();
            return Ok(None);
        };
        let frame = frame.map_err(|_| ApiError::invalid("the body was cut short"))?;
        let data = frame.into_data().unwrap_or_default();
        self.read_bytes += data.len();
        self.unpaced_bytes += data.len();
        if self.read_bytes > self.max_bytes {
            Err(too_large(self.max_bytes))
        } else {
            Ok(Some(data))
        }
    }

    async fn wait_for_turn(&mut self) {
        static FREE_AT: [Mutex<Option<Instant>>; PACES] = [const { Mutex::new(None) }; PACES];
        let cost = Duration::from_nanos(take(&mut self.unpaced_bytes) as u64 * NANOS_PER_BYTE);
        let now = Instant::now();
        let turn = {
            let mut free_at = FREE_AT[self.pace].lock();
            let turn = free_at.unwrap_or(now).max(now) + cost;
            *free_at.insert(turn)
        };
        // A timer cannot wait for less.
        if turn > now + Duration::from_millis(1) {
            sleep_until(turn).await;
        }
    }

    /// The next piece, for a caller that keeps the body elsewhere.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, ApiError> {
        if self.start.is_empty() {
            self.next().await
        } else {
            Ok(Some(take(&mut self.start).into()))
        }
    }

    /// The most that it can come to.
    pub fn most_bytes(&self) -> usize {
        let rest = self.body.size_hint().upper().unwrap_or(u64::MAX) as usize;
        self.read_bytes.saturating_add(rest).min(self.max_bytes)
    }

    /// The least that it can come to.
    pub fn least_bytes(&self) -> usize {
        self.read_bytes.saturating_add(self.body.size_hint().lower() as usize)
    }

    /// Reads as little as shows whether it is over [`SMALL_BODY_BYTES`].
    pub async fn is_large(&mut self) -> Result<bool, ApiError> {
        while self.least_bytes() <= SMALL_BODY_BYTES {
            let Some(data) = self.next().await? else { return Ok(false) };
            self.start.extend_from_slice(&data);
        }
        Ok(true)
    }

    /// Reads all of it into memory. What has arrived counts against `share` while it is in use.
    pub async fn hold(mut self, mut share: Share) -> Result<Bytes, ApiError> {
        let declared = self.least_bytes().saturating_sub(SMALL_BODY_BYTES);
        let mut room = share.another().take(declared).map(drop);
        let mut blocks = Vec::new();
        while room.is_ok() {
            let Some(data) = self.next().await? else {
                if !blocks.is_empty() {
                    blocks.push(self.start);
                    self.start = blocks.concat();
                }
                let is_counted = share.amount() > 0;
                return Ok(if is_counted { counted(self.start, share) } else { self.start.into() });
            };
            room = share.grow(self.read_bytes.saturating_sub(SMALL_BODY_BYTES + share.amount()));
            let (head, rest) =
                data.split_at(BLOCK_BYTES.saturating_sub(self.start.len()).min(data.len()));
            self.start.extend_from_slice(head);
            for piece in rest.chunks(BLOCK_BYTES) {
                blocks.push(replace(&mut self.start, Vec::with_capacity(BLOCK_BYTES)));
                self.start.extend_from_slice(piece);
            }
        }
        self.discard();
        room.map(|()| Bytes::new())
    }

    /// Shows all of it to `see`, a piece at a time, and keeps none.
    pub async fn pass(mut self, mut see: impl FnMut(&[u8])) -> Result<(), ApiError> {
        self.is_paced = true;
        see(&take(&mut self.start));
        while let Some(data) = self.next().await? {
            see(&data);
        }
        Ok(())
    }

    /// Reads the rest in the background. Many clients read no answer until they have sent it all.
    pub fn discard(self) {
        tokio::spawn(self.pass(|_| {}));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;
    use crate::memory::Memory;

    fn chunked(pieces: usize) -> Upload {
        let pieces = (0..pieces).map(|_| Ok::<_, axum::Error>(vec![7; SMALL_BODY_BYTES]));
        Upload::new(Body::from_stream(stream::iter(pieces)), usize::MAX, "").unwrap()
    }

    #[tokio::test]
    async fn a_body_counts_until_its_last_part_is_dropped_and_a_small_one_never_does() {
        let memory = Memory::new(3 * SMALL_BODY_BYTES, 2 * SMALL_BODY_BYTES);
        let hold = |pieces, address| chunked(pieces).hold(memory.share(Some(address)));
        let part = hold(3, "a").await.unwrap().slice(..1);
        assert!(hold(2, "a").await.unwrap_err().to_string().contains("per_address"));
        assert!(hold(3, "b").await.unwrap_err().to_string().contains("max_held_bytes of"));
        assert_eq!(hold(1, "a").await.unwrap().len(), SMALL_BODY_BYTES);
        drop(part);
        assert_eq!(hold(3, "a").await.unwrap(), vec![7; 3 * SMALL_BODY_BYTES]);
    }

    #[tokio::test]
    async fn a_body_is_the_same_however_it_is_cut() {
        let whole: Vec<u8> = (0..5 * BLOCK_BYTES + 3).map(|at| (at % 251) as u8).collect();
        for size in [7, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES + 1, whole.len()] {
            let pieces: Vec<_> =
                whole.chunks(size).map(|piece| Ok::<_, axum::Error>(piece.to_vec())).collect();
            let body = Body::from_stream(stream::iter(pieces));
            assert!(read_body(body, usize::MAX).await.unwrap() == whole, "{size}");
        }
    }

    #[tokio::test]
    async fn a_look_at_its_size_loses_none_of_it() {
        for pieces in 0..4 {
            let (mut held, mut passed, mut seen) = (chunked(pieces), chunked(pieces), 0);
            assert_eq!(held.is_large().await.unwrap(), pieces > 1);
            passed.is_large().await.unwrap();
            passed.pass(|data| seen += data.len()).await.unwrap();
            let held = held.hold(Share::default()).await.unwrap();
            assert_eq!([held.len(), seen], [pieces * SMALL_BODY_BYTES; 2]);
        }
    }
}
