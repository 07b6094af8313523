//! The contract between the host and an app.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use axum::{Router, extract::Request, response::Response};
use farebox_enforce::internal::Hosting;
use farebox_plane::{Facilitator, Iam, Ledger, Marketplace, Peers, Rail, Remote, Wallets, rail};
use futures_util::future::BoxFuture;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Clock, Config,
    db::{Db, Postgres, Schema},
    limits::Limits,
    operation::{Operations, Spec},
};

/// Why an app could not start.
pub type StartError = Box<dyn std::error::Error + Send + Sync>;

/// One part of Farebox, with its own store and routes.
#[async_trait]
pub trait App: Send + Sync {
    /// The app's operations, known without starting it.
    fn operations(&self) -> Vec<Spec> {
        Vec::new()
    }

    /// The app's store, if it keeps anything.
    fn schema(&self) -> Option<Schema> {
        None
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError>;
}

/// What the host gives an app.
#[derive(Clone)]
#[non_exhaustive]
pub struct Context {
    pub data_dir: PathBuf,
    pub config: Arc<Config>,
    /// The origin that buyers use, with no trailing slash.
    pub public_url: String,
    /// Differs each time the host starts.
    pub host_run: String,
    pub peers: Peers,
    pub operations: Operations,
    pub clock: Clock,
    /// The server that replicas share. Without one, the stores are files in `data_dir`.
    pub database: Option<Postgres>,
    /// Work that a clean shutdown waits for.
    pub tasks: TaskTracker,
    /// Tells background loops to end.
    pub stopping: CancellationToken,
    /// The app runs in a process of its own, and the host passes its answers on to buyers.
    pub is_child: bool,
    #[doc(hidden)]
    pub limits: Arc<Limits>,
    pub(crate) stores: Arc<tokio::sync::Mutex<BTreeMap<&'static str, Db>>>,
}

impl Context {
    /// A context with no peers yet.
    pub fn new(data_dir: PathBuf, config: Config, public_url: String, host_run: String) -> Self {
        Self {
            data_dir,
            limits: Limits::new(&config).into(),
            config: Arc::new(config),
            public_url,
            host_run,
            peers: Peers::default(),
            operations: Operations::default(),
            clock: Clock::system(),
            database: None,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            is_child: false,
            stores: Arc::default(),
        }
    }

    /// Ends the background loops, and waits for them and for the work in hand.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl From<&Context> for Hosting {
    fn from(context: &Context) -> Self {
        let limits = context.limits.clone();
        Self {
            rail: context.peers.rail.clone(),
            public_url: context.public_url.clone(),
            host_run: context.host_run.clone(),
            token_header: context.config.crawlers.header.clone(),
            max_body_bytes: context.config.max_body_bytes,
            memory: limits.memory.clone(),
            is_proxy: Arc::new(move |address| limits.is_proxy(address)),
            tasks: context.tasks.clone(),
            is_child: context.is_child,
        }
    }
}

/// A running app.
#[non_exhaustive]
pub struct Started {
    pub routes: Router,
    pub provides: Option<Provides>,
    /// The same as `routes`, for an app with one handler, which needs no routing.
    pub direct: Option<Direct>,
}

/// Answers every request to an app.
pub type Direct = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

impl Started {
    pub fn new(routes: Router, provides: Option<Provides>) -> Self {
        Self { routes, provides, direct: None }
    }

    /// An app that answers every request with `handler`.
    pub fn direct(
        handler: impl Fn(Request) -> BoxFuture<'static, Response> + Send + Sync + 'static,
    ) -> Self {
        let direct: Direct = Arc::new(handler);
        let routed = direct.clone();
        Self {
            routes: Router::new().fallback(move |request| routed(request)),
            provides: None,
            direct: Some(direct),
        }
    }
}

/// The plane service that an app implements.
#[derive(Clone)]
#[non_exhaustive]
pub enum Provides {
    Iam(Arc<dyn Iam>),
    Wallets(Arc<dyn Wallets>),
    Marketplace(Arc<dyn Marketplace>),
    Ledger(Arc<dyn Ledger>),
    Facilitator(Arc<dyn Facilitator>),
    Rail(Arc<dyn Rail>),
}

impl Provides {
    /// The client for the service of `app`, if it has one.
    pub fn remote(app: &str, remote: Remote) -> Option<Self> {
        let remote = Arc::new(remote);
        Some(match app {
            "iam" => Self::Iam(remote),
            "wallets" => Self::Wallets(remote),
            "marketplace" => Self::Marketplace(remote),
            "ledger" => Self::Ledger(remote),
            "facilitator" => Self::Facilitator(remote),
            "x402" => Self::Rail(remote),
            _ => return None,
        })
    }

    /// The service's gRPC name and routes, for the host's other processes.
    pub fn grpc(self) -> (&'static str, Router) {
        match self {
            Self::Iam(service) => ("farebox.Iam", farebox_plane::iam_routes(service)),
            Self::Wallets(service) => ("farebox.Wallets", farebox_plane::wallets_routes(service)),
            Self::Marketplace(service) => {
                ("farebox.Marketplace", farebox_plane::marketplace_routes(service))
            }
            Self::Ledger(service) => ("farebox.Ledger", farebox_plane::ledger_routes(service)),
            Self::Facilitator(service) => {
                ("farebox.Facilitator", farebox_plane::facilitator_routes(service))
            }
            Self::Rail(service) => ("x402", rail::rail_routes(service, rail::Callers::Apps)),
        }
    }

    /// Makes the service callable through `peers`.
    pub fn join(self, peers: &mut Peers) {
        match self {
            Self::Iam(service) => peers.iam = service,
            Self::Wallets(service) => peers.wallets = service,
            Self::Marketplace(service) => peers.marketplace = service,
            Self::Ledger(service) => peers.ledger = service,
            Self::Facilitator(service) => peers.facilitator = service,
            Self::Rail(service) => peers.rail = service,
        }
    }
}
