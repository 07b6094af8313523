//! Carries an HTTP request, with its principal, to a child.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderValue, Uri, Version, header},
    response::Response,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_kit::{
    ApiError, Principal,
    server::{MAX_HEAD_BYTES, MAX_WINDOW_BYTES, STREAM_WINDOW_BYTES},
};
use farebox_plane::Unavailable;
use futures_util::future::BoxFuture;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use prost::Message;
use tokio::net::UnixStream;

/// The edge has dropped any inbound header of this name, as it does all identity headers.
const PRINCIPAL: &str = "x-farebox-principal";

#[derive(Clone)]
pub struct Forwarder {
    app: &'static str,
    client: Client<Socket, Body>,
}

impl Forwarder {
    pub fn new(app: &'static str, socket: PathBuf) -> Self {
        let mut client = Client::builder(TokioExecutor::new());
        client.http2_only(true).http2_max_header_list_size(MAX_HEAD_BYTES);
        // Every buyer shares the connection, so slow readers must not use up its window.
        client
            .http2_initial_connection_window_size(MAX_WINDOW_BYTES)
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            .http2_max_send_buf_size(STREAM_WINDOW_BYTES as usize);
        Self { app, client: client.build(Socket(socket.into())) }
    }

    pub async fn send(&self, request: Request) -> Result<Response, ApiError> {
        let sent = self.try_send(request).await;
        Ok(sent.map_err(|error| Unavailable::new(self.app, error.root_cause()))?)
    }

    async fn try_send(&self, mut request: Request) -> anyhow::Result<Response> {
        if let Some(principal) = request.extensions_mut().remove::<Principal>() {
            request.headers_mut().insert(
                PRINCIPAL,
                HeaderValue::try_from(STANDARD.encode(principal.encode_to_vec()))?,
            );
        }
        request.headers_mut().remove(header::HOST);
        farebox_plane::trace::inject(request.headers_mut());
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = format!("http://app{target}").parse()?;
        *request.version_mut() = Version::HTTP_2;
        let mut response = self.client.request(request).await?.map(Body::new);
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}

/// In the child: puts the principal back where an app in the host would find it.
pub fn receive(mut request: Request) -> Request {
    let encoded =
        request.headers_mut().remove(PRINCIPAL).and_then(|header| STANDARD.decode(header).ok());
    if let Some(principal) = encoded.and_then(|bytes| Principal::decode(bytes.as_slice()).ok()) {
        request.extensions_mut().insert(principal);
    }
    request
}

#[derive(Clone)]
struct Socket(Arc<Path>);

impl tower::Service<Uri> for Socket {
    type Response = TokioIo<UnixStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let path = self.0.clone();
        Box::pin(async move { UnixStream::connect(path).await.map(TokioIo::new) })
    }
}
