//! Starts the apps and the edge, and stops them cleanly.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, anyhow};
use axum::serve::ListenerExt;
use farebox_kit::{
    Context, Provides, ids,
    server::{self, Protocols},
};
use farebox_manifest::{APPS, Row, start_order};
use farebox_plane::{Peers, Rail};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{data_dir, edge::Edge};

/// What a clean shutdown allows beyond the handler timeout.
const DRAIN_MARGIN: Duration = Duration::from_secs(5);

/// The flags of `farebox serve`.
#[derive(Clone, Debug, clap::Args)]
#[non_exhaustive]
pub struct Options {
    /// The folder for the stores, the admin key and the config
    #[arg(long = "data", value_name = "DIR", default_value = "farebox-data")]
    pub data_dir: PathBuf,
    /// The address to listen on; a bare port is on 127.0.0.1
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8402")]
    pub listen: String,
    /// The config file [default: DIR/farebox.toml, written on first use]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl Options {
    pub fn new(data_dir: impl Into<PathBuf>, listen: impl Into<String>) -> Self {
        Self { data_dir: data_dir.into(), listen: listen.into(), config: None }
    }
}

/// A running Farebox.
pub struct Host {
    address: SocketAddr,
    context: Context,
    closing: CancellationToken,
    edge: JoinHandle<()>,
    _lock: File,
}

impl Host {
    /// Returns once every app has started and the edge is listening.
    pub async fn start(options: Options) -> Result<Self> {
        let lock = data_dir::lock(&options.data_dir)?;
        let config = data_dir::config(&options.data_dir, options.config.as_deref())?;
        let listener = bind(&options.listen).await?;
        let address = listener.local_addr()?;
        let public_url = config.public_url.clone().unwrap_or_else(|| local_url(address));
        let mut context = Context::new(options.data_dir, config, public_url, ids::new_id("run"));

        let (mut mounted, mut services) = (Vec::new(), Vec::<(&str, Provides)>::new());
        for row in start_order(APPS)? {
            if !row.is_on(&context.config) {
                tracing::warn!(
                    app = row.name,
                    "this beta app is off; name it in `beta` to turn it on"
                );
                continue;
            }
            let started = row.app.start(&context_for(&row, &context, &services)).await;
            let started = started.map_err(|error| anyhow!("{} cannot start: {error}", row.name))?;
            mounted.push((row, started.routes.with_state(())));
            services.extend(started.provides.map(|service| (row.name, service)));
        }
        services.into_iter().for_each(|(_, service)| service.join(&mut context.peers));

        let edge = Arc::new(Edge::new(&context, mounted));
        let closing = CancellationToken::new();
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let handle = move |peer: SocketAddr, request| edge.clone().handle(peer.ip(), request);
        let edge = tokio::spawn(server::serve(listener, Protocols::Http1, closing.clone(), handle));
        tracing::info!(%address, public_url = context.public_url, "listening");
        Ok(Self { address, context, closing, edge, _lock: lock })
    }

    /// Where this machine reaches the edge.
    pub fn url(&self) -> String {
        local_url(self.address)
    }

    /// The rail, for `Enforce` on the embedding program's own routes.
    pub fn rail(&self) -> Arc<dyn Rail> {
        self.context.peers.rail.clone()
    }

    /// Stops accepting, and waits for open requests and their payments to finish.
    pub async fn stop(self) {
        tracing::info!("draining");
        let limit = self.context.config.x402.handler_timeout_ms.duration() + DRAIN_MARGIN;
        let drain = async {
            self.closing.cancel();
            let _ = self.edge.await;
            self.context.stopping.cancel();
            self.context.tasks.close();
            self.context.tasks.wait().await;
        };
        match tokio::time::timeout(limit, drain).await {
            Ok(()) => tracing::info!("stopped"),
            Err(_) => tracing::warn!("stopped with work unfinished; the next start reconciles it"),
        }
    }
}

/// An app reaches only the peers that its row names.
fn context_for(row: &Row, host: &Context, services: &[(&str, Provides)]) -> Context {
    let mut context = host.clone();
    context.peers = Peers::default();
    for (_, service) in services.iter().filter(|(name, _)| row.peers.contains(name)) {
        service.clone().join(&mut context.peers);
    }
    context
}

async fn bind(listen: &str) -> Result<TcpListener> {
    let bound = match listen.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await,
        Err(_) => TcpListener::bind(listen.trim()).await,
    };
    bound
        .with_context(|| format!("cannot listen on {listen}; choose another address with --listen"))
}

fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}
