//! Starts the apps and the edge, and stops them cleanly.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use axum::serve::ListenerExt;
use farebox_kit::{
    Context, ids,
    server::{self, Protocols},
};
use farebox_plane::Rail;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{data_dir, door, edge::Edge, mount::Apps, processes::Brief};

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
    /// Run each app as a supervised process of its own
    #[arg(long)]
    processes: bool,
    /// The text of a config, in place of any file.
    #[arg(skip)]
    pub config_text: Option<String>,
}

impl Options {
    pub fn new(data_dir: impl Into<PathBuf>, listen: impl Into<String>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: listen.into(),
            config: None,
            processes: false,
            config_text: None,
        }
    }
}

/// A running Farebox.
pub struct Host {
    address: SocketAddr,
    context: Context,
    apps: Arc<Apps>,
    listeners: Listeners,
    _lock: File,
}

/// The sockets that the outside reaches.
#[derive(Default)]
pub struct Listeners {
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

impl Host {
    /// Returns once every app has started and the edge is listening.
    pub async fn start(options: Options) -> Result<Self> {
        let lock = data_dir::lock(&options.data_dir)?;
        let (config, config_text) = match options.config_text {
            Some(text) => (data_dir::parse(&text)?, text),
            None => data_dir::config(&options.data_dir, options.config.as_deref())?,
        };
        let listener = bind(&options.listen).await?;
        let address = listener.local_addr()?;
        let public_url = config.public_url.clone().unwrap_or_else(|| local_url(address));
        let mut context = Context::new(options.data_dir, config, public_url, ids::new_id("run"));

        let brief = options.processes.then(|| Brief::new(&context, config_text));
        let apps = Arc::new(Apps::start(&mut context, brief).await?);
        let listeners = Listeners::default();
        door::open(&context, &listeners).await?;

        let edge = Arc::new(Edge::new(&context, apps.clone()));
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let handle = move |peer: SocketAddr, request| edge.clone().handle(peer.ip(), request);
        listeners.tasks.spawn(server::serve(
            listener,
            Protocols::Http1,
            listeners.closing.clone(),
            handle,
        ));
        tracing::info!(%address, public_url = context.public_url, "listening");
        Ok(Self { address, context, apps, listeners, _lock: lock })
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
        let config = &self.context.config;
        let limit =
            config.x402.handler_timeout_ms.duration() + config.time_on_chain() + DRAIN_MARGIN;
        let drain = async {
            self.listeners.closing.cancel();
            self.listeners.tasks.close();
            self.listeners.tasks.wait().await;
            self.apps.stop().await;
            self.context.drain().await;
        };
        match tokio::time::timeout(limit, drain).await {
            Ok(()) => tracing::info!("stopped"),
            Err(_) => tracing::warn!("stopped with work unfinished; the next start reconciles it"),
        }
    }
}

pub async fn bind(listen: &str) -> Result<TcpListener> {
    let bound = match listen.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await,
        Err(_) => TcpListener::bind(listen.trim()).await,
    };
    bound.with_context(|| format!("cannot listen on {listen}; is it in use?"))
}

fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}
