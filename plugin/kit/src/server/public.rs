//! The listener that strangers reach.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderValue, StatusCode},
    response::{IntoResponse, Response},
    serve::Listener,
};
use farebox_enforce::internal::{REST, client_address, subscriber};
use futures_util::future::select;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
    sync::Semaphore,
    task::yield_now,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};

use super::{
    HEAD_TIMEOUT, MAX_HEAD_BYTES,
    connection::{Arriving, Connection, Leaving, Socket},
    crowd::{Crowd, Seated},
};
use crate::{ApiError, identity, limits::Limits};

const ACCEPTS_AT_ONCE: usize = 8;
const SWEEP_EVERY: Duration = Duration::from_millis(100);
/// How long a connection waits after a refusal for overload.
const REST_FOR: Duration = Duration::from_secs(1);
/// How many connections are being told that there is no room, and for how long. More are closed.
const MAX_REFUSING: usize = 32;
const REFUSE_WITHIN: Duration = Duration::from_secs(1);

/// Sets a caller's socket up to send at once, and to queue little for a caller who does not read.
pub fn tune(socket: &mut TcpStream) {
    let _ = socket.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&*socket).set_tcp_notsent_lowat(MAX_HEAD_BYTES);
}

/// Serves HTTP/1.1 within `limits` until `stopping`, and then until the open requests have been
/// answered.
pub async fn serve_public<H, F>(
    mut listener: impl Listener<Addr = SocketAddr>,
    limits: Arc<Limits>,
    stopping: CancellationToken,
    handler: H,
) where
    H: Fn(Arc<Peer>, Request) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let mut http = http1::Builder::new();
    // The sweep ends a wait for a head, which spares each request a timer of its own.
    http.header_read_timeout(None).max_buf_size(MAX_HEAD_BYTES as usize);
    let (crowd, open) = (Arc::new(Crowd::new(&limits.config)), TaskTracker::new());
    let _sweeper = AbortOnDropHandle::new(tokio::spawn(keep_sweeping(crowd.clone())));
    let refusing = Arc::new(Semaphore::new(MAX_REFUSING));
    let mut accepted = 1..;
    while let Some((socket, peer)) = stopping.run_until_cancelled(listener.accept()).await {
        // In a rush of connections, the requests that are under way go on between each few.
        if accepted.next().is_some_and(|count: usize| count.is_multiple_of(ACCEPTS_AT_ONCE)) {
            yield_now().await;
        }
        let (peer, is_proxy) = (peer.ip(), limits.is_proxy(peer.ip()));
        let address = (!is_proxy).then(|| subscriber(peer));
        let connection = Connection::new(address);
        let seat = match crowd.admit(address, connection.clone()) {
            Ok(seat) => seat,
            Err(limit) => {
                refuse(socket, limit.refusal(), &refusing);
                continue;
            }
        };
        let rests_until = Mutex::new(None);
        let peer = Arc::new(Peer::new(peer, is_proxy));
        let visitor = Arc::new(Visitor { peer, limits: limits.clone(), connection, rests_until });
        let (handler, served) = (handler.clone(), visitor.clone());
        let service =
            service_fn(move |request| Box::pin(served.clone().serve(handler.clone(), request)));
        let mut socket = Socket(socket, visitor.connection.clone(), Seated(crowd.clone(), seat));
        // A token of its own spares each poll a lock that all connections share.
        let (stopping, http) = (stopping.child_token(), http.clone());
        open.spawn(async move {
            // A connection gets its buffers only once it has sent something, so idle ones are cheap.
            tokio::select! {
                biased;
                _ = socket.read(&mut []) => {}
                () = visitor.connection.closed() => return,
                () = stopping.cancelled() => return,
            }
            let serving = http.serve_connection(TokioIo::new(socket), service).with_upgrades();
            let mut serving = pin!(serving);
            tokio::select! {
                biased;
                _ = &mut serving => return,
                () = visitor.connection.closed() => return,
                () = stopping.cancelled() => serving.as_mut().graceful_shutdown(),
            }
            select(serving, pin!(visitor.connection.closed())).await;
        });
    }
    drop(listener);
    open.close();
    open.wait().await;
}

async fn keep_sweeping(crowd: Arc<Crowd>) {
    loop {
        sleep(SWEEP_EVERY).await;
        crowd.sweep(HEAD_TIMEOUT);
    }
}

fn refuse(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    refusal: ApiError,
    refusing: &Arc<Semaphore>,
) {
    let Ok(place) = refusing.clone().try_acquire_owned() else { return };
    let service = service_fn(move |_| {
        let mut answer = refusal.clone().into_response();
        answer.headers_mut().remove(REST);
        std::future::ready(io::Result::Ok(answer))
    });
    let answer =
        http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
    tokio::spawn(async move { drop((timeout(REFUSE_WITHIN, answer).await, place)) });
}

/// The other end of a connection. Its address is written out once, for all of its requests.
pub struct Peer {
    /// In its canonical form.
    pub address: IpAddr,
    /// It is one of `trusted_proxies`.
    pub is_proxy: bool,
    /// `address`, as text.
    pub text: HeaderValue,
    /// The address that its use of a limit counts against, unless it is a proxy.
    pub subscriber: HeaderValue,
}

impl Peer {
    fn new(address: IpAddr, is_proxy: bool) -> Self {
        let address = address.to_canonical();
        let [text, subscriber] = [address, subscriber(address)]
            .map(|it| it.to_string().try_into().unwrap_or(HeaderValue::from_static("")));
        Self { address, is_proxy, text, subscriber }
    }
}

/// The caller on one connection.
struct Visitor {
    peer: Arc<Peer>,
    limits: Arc<Limits>,
    connection: Arc<Connection>,
    rests_until: Mutex<Option<Instant>>,
}

impl Visitor {
    async fn serve<F: Future<Output = Response>>(
        self: Arc<Self>,
        handler: impl Fn(Arc<Peer>, Request) -> F,
        request: Request<Incoming>,
    ) -> io::Result<Response<Leaving>> {
        let rest = self.rests_until.lock().take();
        if let Some(until) = rest {
            Box::pin(sleep_until(until)).await;
        }
        if !self.connection.begin_request() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if self.peer.is_proxy {
            let caller = client_address(self.peer.address, request.headers(), &|hop| {
                self.limits.is_proxy(hop)
            });
            self.connection.name_caller(caller.parse().ok());
        }
        let request = request.map(|body| Body::new(Arriving(body, self.connection.clone())));
        let mut answer = handler(self.peer.clone(), request).await;
        let is_overload = answer.status() == StatusCode::SERVICE_UNAVAILABLE
            && answer.headers_mut().remove(REST).is_some();
        // The next request on a proxy's connection is someone else's.
        if is_overload && !self.peer.is_proxy {
            *self.rests_until.lock() = Some(Instant::now() + REST_FOR);
        }
        self.connection.begin_answer(
            answer.headers().contains_key(identity::SETTLEMENT),
            answer.status() == StatusCode::SWITCHING_PROTOCOLS,
        );
        Ok(answer.map(|body| Leaving(body, self.connection.clone())))
    }
}
