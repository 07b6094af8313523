//! The HTTP servers: one for strangers, and one for the listeners that only our own services reach.

mod connection;
mod crowd;
mod public;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, extract::Request, response::Response, serve::Listener};
pub use farebox_enforce::internal::read_body;
use futures_util::FutureExt;
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto, graceful::GracefulShutdown},
};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

#[doc(hidden)]
pub use self::public::{Peer, serve_public, tune};

const MAX_CONNECTIONS: usize = 10_000;
/// Room for a 64 KiB payment beside the other headers.
pub const MAX_HEAD_BYTES: u32 = 128 * 1024;
/// Also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);

/// How much of one body may be in transit between two of our processes.
pub const STREAM_WINDOW_BYTES: u32 = 128 * 1024;
/// The largest flow-control window of HTTP/2.
pub const MAX_WINDOW_BYTES: u32 = i32::MAX as u32;

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocols {
    Http1,
    /// HTTP/1.1, and HTTP/2 for gRPC.
    Both,
}

/// Serves until `stopping`, and then until the open requests have been answered.
pub async fn serve<L, H, F>(
    mut listener: L,
    protocols: Protocols,
    stopping: CancellationToken,
    handler: H,
) where
    L: Listener<Addr: Clone + Sync + 'static>,
    H: Fn(L::Addr, Request) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES as usize);
    http.http2()
        .max_header_list_size(MAX_HEAD_BYTES)
        .max_concurrent_streams(MAX_CONNECTIONS as u32);
    // Every buyer shares one such connection, so neither a slow reader nor many hang-ups may end it.
    http.http2()
        .initial_connection_window_size(MAX_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .max_send_buf_size(STREAM_WINDOW_BYTES as usize)
        .max_pending_accept_reset_streams(MAX_CONNECTIONS);
    if protocols == Protocols::Http1 {
        http = http.http1_only();
    }
    let open = GracefulShutdown::new();
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some((socket, peer)) = stopping.run_until_cancelled(listener.accept()).await {
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        let handler = handler.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            Box::pin(handler(peer.clone(), request.map(Body::new)).map(Ok::<_, Infallible>))
        });
        let connection =
            open.watch(http.serve_connection(TokioIo::new(socket), service).into_owned());
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
    drop(listener);
    open.shutdown().await;
}
