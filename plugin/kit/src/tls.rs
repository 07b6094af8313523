//! TLS, in both directions.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    path::Path,
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::serve::Listener;
use futures_util::future::BoxFuture;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::StartError;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A client that trusts the system's certificate authorities.
pub fn client() -> Result<ClientConfig, rustls::Error> {
    // Reading them is the slowest part of starting, and most apps have a client.
    static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots.into()
    });
    trusting(SYSTEM.clone())
}

/// A client that trusts the authorities in a PEM file or, without one, the system's.
pub fn client_trusting(pem_file: Option<&Path>) -> Result<ClientConfig, StartError> {
    let Some(path) = pem_file else { return Ok(client()?) };
    let mut roots = RootCertStore::empty();
    certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate))?;
    Ok(trusting(roots.into())?)
}

fn trusting(roots: Arc<RootCertStore>) -> Result<ClientConfig, rustls::Error> {
    let builder =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    chain.map_err(|error| format!("{}: {error}", path.display()))
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// Accepts TLS connections. Each handshake runs in its connection's first read, so a caller who stalls
/// in it is an idle connection like any other.
pub struct TlsListener {
    tcp: TcpListener,
    acceptor: TlsAcceptor,
}

impl TlsListener {
    /// Serves a PEM certificate chain and key, and offers the ALPN `protocol`.
    pub fn new(
        tcp: TcpListener,
        cert_file: &Path,
        key_file: &Path,
        protocol: &str,
    ) -> Result<Self, StartError> {
        let chain = certificates(cert_file)?;
        let key = PrivateKeyDer::from_pem_file(key_file)
            .map_err(|error| format!("{}: {error}", key_file.display()))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Self { tcp, acceptor: Arc::new(config).into() })
    }
}

impl Listener for TlsListener {
    type Io = TlsSocket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        let (mut socket, peer) = Listener::accept(&mut self.tcp).await;
        crate::server::tune(&mut socket);
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(socket));
        (TlsSocket(Stage::Handshake(Box::pin(async { handshake.await? }))), peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

/// A connection that [`TlsListener`] has accepted.
pub struct TlsSocket(Stage);

enum Stage {
    Handshake(BoxFuture<'static, io::Result<TlsStream<TcpStream>>>),
    Open(Box<TlsStream<TcpStream>>),
    Failed,
}

impl TlsSocket {
    fn poll_open(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Pin<&mut TlsStream<TcpStream>>>> {
        if let Stage::Handshake(handshake) = &mut self.0 {
            let stream = ready!(handshake.as_mut().poll(cx));
            self.0 = stream.map_or(Stage::Failed, |stream| Stage::Open(stream.into()));
        }
        Poll::Ready(self.open().ok_or_else(|| io::ErrorKind::ConnectionAborted.into()))
    }

    fn open(&mut self) -> Option<Pin<&mut TlsStream<TcpStream>>> {
        if let Stage::Open(stream) = &mut self.0 { Some(Pin::new(stream)) } else { None }
    }
}

impl AsyncRead for TlsSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_open(cx))?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for TlsSocket {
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
        ready!(self.poll_open(cx))?.poll_write_vectored(cx, data)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open().map_or(Poll::Ready(Ok(())), |stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.open().map_or(Poll::Ready(Ok(())), |stream| stream.poll_shutdown(cx))
    }
}
