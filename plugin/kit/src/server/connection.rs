//! One caller's connection: whether the server is working for it, or is waiting for the caller.
//!
//! Its socket and its bodies are wrapped, so that they keep that state up to date.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use axum::{
    BoxError,
    body::{Body, Bytes},
};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::Notify,
};

use super::{MAX_HEAD_BYTES, crowd::Seated};
use crate::limits::SMALL_BODY_BYTES;

/// The buffers that an unread answer fills besides our own: the socket's, and its upstream's.
const STALLED_BYTES: usize = 256 * 1024;
/// An upload that gains less than this is still in the same wait.
const PROGRESS_BYTES: usize = 16 * 1024;
/// A shorter wait is part of any transfer.
pub const GRACE: Duration = Duration::from_secs(2);

/// Up to this size, copying the parts of an answer together costs less than a vectored write does.
const JOINED_BYTES: usize = 8 * 1024;

thread_local!(static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

pub struct Connection {
    state: Mutex<State>,
    closing: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Since then it has had no request, or only part of a head.
    Idle(Instant),
    Working,
    /// The last bytes of the answer have yet to be written.
    Flushing,
    /// It has become a WebSocket, which has a life of its own.
    Upgraded,
    Closed,
}

struct State {
    phase: Phase,
    /// Behind a proxy, the one who sent the last request.
    caller: Option<IpAddr>,
    is_paid: bool,
    is_uploading: bool,
    /// When the request last made progress, and its bytes then.
    progress: (Instant, usize),
    /// When a write began to wait for the caller, and how much is unsent.
    stalled: Option<(Instant, usize)>,
    request_bytes: usize,
    /// The read buffer grows with the largest request, and never shrinks.
    largest_request_bytes: usize,
}

/// What the server awaits from a caller. They are in the order in which they give way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    /// A request, or the rest of one. Nothing has been charged for it.
    Request,
    /// Room for more of an answer.
    Reading,
    /// The same, for an answer that has been paid for.
    PaidReading,
}

/// A connection's wait for its caller.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub awaited: Awaited,
    pub caller: Option<IpAddr>,
    pub since: Instant,
    /// The memory that it holds beyond what every connection does.
    pub bytes: usize,
}

impl Wait {
    pub fn has_lasted(&self, duration: Duration) -> bool {
        self.since.elapsed() >= duration
    }
}

impl State {
    fn wait(&self) -> Option<Wait> {
        let buffer = self.largest_request_bytes.min(MAX_HEAD_BYTES as usize);
        let bytes = 2 * buffer.saturating_sub(SMALL_BODY_BYTES);
        let wait = |awaited, since, more: usize| Wait {
            awaited,
            caller: self.caller,
            since,
            bytes: bytes + more,
        };
        match (self.phase, self.stalled) {
            (Phase::Closed | Phase::Upgraded, _) => None,
            (_, Some((since, unsent))) => {
                let awaited = if self.is_paid { Awaited::PaidReading } else { Awaited::Reading };
                Some(wait(awaited, since, unsent + STALLED_BYTES))
            }
            (Phase::Idle(since), _) => Some(wait(Awaited::Request, since, 0)),
            (Phase::Working, _) if self.is_uploading => {
                // What has arrived of a body that has stopped is held for nothing.
                let (since, arrived) = self.progress;
                Some(wait(
                    Awaited::Request,
                    since,
                    if since.elapsed() < GRACE { 0 } else { arrived },
                ))
            }
            (Phase::Working | Phase::Flushing, _) => None,
        }
    }
}

impl Connection {
    pub fn new(caller: Option<IpAddr>) -> Arc<Self> {
        let state = State {
            phase: Phase::Idle(Instant::now()),
            caller,
            is_paid: false,
            is_uploading: false,
            progress: (Instant::now(), 0),
            stalled: None,
            request_bytes: 0,
            largest_request_bytes: 0,
        };
        Arc::new(Self { state: Mutex::new(state), closing: Notify::new() })
    }

    pub fn wait(&self) -> Option<Wait> {
        self.state.lock().wait()
    }

    /// Closes it if it is still in that same wait, so that no request is cut off as it begins.
    pub fn close_in(&self, wait: Wait) -> bool {
        let mut state = self.state.lock();
        let is_same = |now: Wait| (now.awaited, now.since) == (wait.awaited, wait.since);
        let closes = state.wait().is_some_and(is_same);
        if closes {
            state.phase = Phase::Closed;
            self.closing.notify_one();
        }
        closes
    }

    /// Closes it if it has gone so long without the whole head of a request.
    pub fn close_if_idle_for(&self, duration: Duration) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Idle(since) if since.elapsed() >= duration) {
            state.phase = Phase::Closed;
            self.closing.notify_one();
        }
    }

    pub async fn closed(&self) {
        self.closing.notified().await;
    }

    /// False if it has been closed, and the request must not be served.
    pub fn begin_request(&self) -> bool {
        self.enter(Phase::Working)
    }

    /// Counts its waits as those of the caller that a proxy has named.
    pub fn name_caller(&self, caller: Option<IpAddr>) {
        self.state.lock().caller = caller;
    }

    pub fn begin_answer(&self, is_paid: bool, is_upgrade: bool) {
        self.state.lock().is_paid = is_paid;
        if is_upgrade {
            self.enter(Phase::Upgraded);
        }
    }

    fn enter(&self, phase: Phase) -> bool {
        let mut state = self.state.lock();
        let is_open = !matches!(state.phase, Phase::Closed | Phase::Upgraded);
        if is_open {
            (state.phase, state.is_uploading, state.progress) = (phase, false, (Instant::now(), 0));
        }
        is_open
    }

    fn note_write<T>(&self, written: Poll<T>, unsent: impl FnOnce() -> usize) -> Poll<T> {
        let stalled = &mut self.state.lock().stalled;
        *stalled =
            written.is_pending().then(|| stalled.unwrap_or_else(|| (Instant::now(), unsent())));
        written
    }
}

/// A connection's socket, which keeps its seat in the crowd for as long as it is open.
pub struct Socket<T>(
    pub T,
    pub Arc<Connection>,
    #[expect(dead_code, reason = "it is only held")] pub Seated,
);

impl<T: AsyncRead + Unpin> AsyncRead for Socket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        let mut state = self.1.state.lock();
        state.request_bytes += buffer.filled().len() - before;
        state.largest_request_bytes = state.largest_request_bytes.max(state.request_bytes);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Socket<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let bytes = data.iter().map(|slice| slice.len()).sum();
        let Self(socket, connection, _) = &mut *self;
        let written = match bytes <= JOINED_BYTES {
            true => JOINED.with_borrow_mut(|joined| {
                joined.clear();
                data.iter().for_each(|slice| joined.extend_from_slice(slice));
                Pin::new(socket).poll_write(cx, joined)
            }),
            false => Pin::new(socket).poll_write_vectored(cx, data),
        };
        connection.note_write(written, || bytes)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.0).poll_flush(cx);
        ready!(self.1.note_write(flushed, || 0))?;
        let mut state = self.1.state.lock();
        if state.phase == Phase::Flushing {
            (state.phase, state.request_bytes) = (Phase::Idle(Instant::now()), 0);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shut = Pin::new(&mut self.0).poll_shutdown(cx);
        self.1.note_write(shut, || 0)
    }
}

/// A request's body.
pub struct Arriving(pub Incoming, pub Arc<Connection>);

impl http_body::Body for Arriving {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.0).poll_frame(cx);
        let mut state = self.1.state.lock();
        if state.phase == Phase::Closed {
            return Poll::Ready(Some(Err("the connection gave way".into())));
        }
        state.is_uploading = polled.is_pending();
        if state.request_bytes >= state.progress.1 + PROGRESS_BYTES {
            state.progress = (Instant::now(), state.request_bytes);
        }
        polled.map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// An answer's body. The server drops it once it has taken the last of it.
pub struct Leaving(pub Body, pub Arc<Connection>);

impl http_body::Body for Leaving {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for Leaving {
    fn drop(&mut self) {
        self.1.enter(Phase::Flushing);
    }
}
