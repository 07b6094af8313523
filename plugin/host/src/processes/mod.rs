//! `serve --processes`: each app as a child, on a Unix socket that carries its HTTP routes and its
//! gRPC service.

mod forward;
mod plugin;
mod supervisor;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use axum::Router;
use farebox_kit::{Context, Provides};
use farebox_manifest::Row;
use farebox_plane::Remote;
use serde::{Deserialize, Serialize};

use self::forward::Forwarder;
pub use self::{plugin::run_plugin, supervisor::Supervised};
use crate::{data_dir, peer::Peer};

/// The line that asks a child to drain and exit. The end of its input means that the host is gone.
const STOP: &str = "stop";

/// The first line of a child's input. It holds the config's text, so that a child restarted after
/// the file was edited still agrees with the others.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    data_dir: PathBuf,
    config: String,
    public_url: String,
    host_run: String,
}

impl Brief {
    pub fn new(context: &Context, config: String) -> Self {
        let Context { data_dir, public_url, host_run, .. } = context.clone();
        Self { data_dir, config, public_url, host_run }
    }
}

fn remote(app: &'static str, context: &Context) -> Result<Remote> {
    let remote = Remote::unix(&data_dir::socket(&context.data_dir, app))?;
    Ok(remote.named(app).deadline(context.config.plane.deadline_ms.duration()))
}

/// The plane service and the routes of a child.
pub fn peer(row: Row, context: &Context) -> Result<Peer> {
    let (app, process) = (row.name, row.process());
    let config = &context.config;
    let step = config.plane.deadline_ms.duration();
    let on_chain = config.time_on_chain();
    let remote = remote(process, context)?.named(app).deadline(match app {
        // Long enough for the rail to give up on a peer of its own, and say so.
        "x402" => step * 2 + Duration::from_secs(1) + on_chain,
        "facilitator" => step + on_chain,
        _ => step,
    });
    let forwarder = Forwarder::new(app, data_dir::socket(&context.data_dir, process));
    let routes = Router::new().fallback(async move |request| forwarder.send(request).await);
    Ok(Peer { row, service: Provides::remote(app, remote), routes })
}
