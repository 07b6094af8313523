//! Starts the apps and the edge, and stops them cleanly.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result};
use axum::serve::{Listener, ListenerExt};
use farebox_kit::{Context, Settle, limits::open_files, server, tls::TlsListener};
use farebox_plane::Rail;

use crate::{
    data_dir, door,
    edge::Edge,
    listeners::{Listeners, bind},
    mount::Apps,
    processes::Brief,
    stores,
    telemetry::{self, Telemetry},
};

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
    /// The options for one process, with the config file that is in `data_dir`.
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
    url: String,
    context: Context,
    apps: Arc<Apps>,
    listeners: Listeners,
    deliveries: Settle,
    telemetry: Telemetry,
    _lock: File,
}

impl Listeners {
    fn serve(
        &self,
        listener: impl Listener<Addr = SocketAddr>,
        edge: Arc<Edge>,
        context: &Context,
    ) {
        let handle = move |peer, request| edge.clone().handle(peer, request);
        let (limits, closing) = (context.limits.clone(), self.closing.clone());
        self.tasks.spawn(server::serve_public(listener, limits, closing, handle));
    }
}

impl Host {
    /// Returns once every app has started and the edge is listening.
    pub async fn start(options: Options) -> Result<Self> {
        let lock = data_dir::lock(&options.data_dir)?;
        let (config, config_text) = match options.config_text {
            Some(text) => (data_dir::parse(&text)?, text),
            None => data_dir::config(&options.data_dir, options.config.as_deref())?,
        };
        open_files::raise(&config.limits);
        let listener = bind(&options.listen).await?;
        let address = listener.local_addr()?;
        let url = local_url(address, config.tls.is_some());
        let public_url = config.public_url.clone().unwrap_or_else(|| url.clone());
        let mut context =
            Context::new(options.data_dir, config, public_url, data_dir::new_run(&lock)?);
        let telemetry = Telemetry::start(&context, "farebox")?;
        context.join_database().await.map_err(anyhow::Error::from_boxed)?;
        let checked = context.clone();
        tokio::task::spawn_blocking(move || stores::check_served(&checked)).await??;
        if context.database.is_some() && context.config.public_url.is_none() {
            tracing::warn!(
                "replicas must share a `public_url`, or one refuses what another has quoted"
            );
        }
        let brief = options.processes.then(|| Brief::new(&context, config_text));
        let apps = Arc::new(Apps::start(&mut context, brief).await?);
        let listeners = Listeners::default();
        door::open(&context, &listeners).await?;
        if let Some(address) = &context.config.telemetry.metrics_listen {
            telemetry::metrics::listen(address, apps.clone(), &listeners)
                .await
                .context("telemetry.metrics_listen")?;
        }
        let deliveries = Settle::new(context.peers.rail.clone(), &context.public_url);
        let edge = Arc::new(Edge::new(
            &context,
            apps.clone(),
            deliveries.clone(),
            listeners.closing.clone(),
        ));
        match &context.config.tls {
            Some(tls) => {
                let listener =
                    TlsListener::new(listener, &tls.cert_file, &tls.key_file, "http/1.1");
                listeners.serve(
                    listener.map_err(anyhow::Error::from_boxed).context("tls")?,
                    edge,
                    &context,
                );
            }
            None => listeners.serve(listener.tap_io(server::tune), edge, &context),
        }
        tracing::info!(%address, public_url = context.public_url, "listening");
        Ok(Self { url, context, apps, listeners, deliveries, telemetry, _lock: lock })
    }

    /// Where this machine reaches the edge.
    pub fn url(&self) -> String {
        self.url.clone()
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
            self.deliveries.drain().await;
            self.apps.stop().await;
            self.context.drain().await;
        };
        match tokio::time::timeout(limit, drain).await {
            Ok(()) => tracing::info!("stopped"),
            Err(_) => tracing::warn!("stopped with work unfinished; the next start reconciles it"),
        }
        self.telemetry.flush().await;
    }
}

fn local_url(mut address: SocketAddr, tls: bool) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}", if tls { "https" } else { "http" })
}
