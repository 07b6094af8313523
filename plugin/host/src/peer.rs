//! Starts an app with the peers that it may call.

use anyhow::{Result, anyhow};
use axum::{Extension, Router};
use farebox_kit::{Context, Provides, Started};
use farebox_manifest::Row;

/// A running app, as the apps that call it see it.
pub struct Peer {
    pub row: Row,
    pub service: Option<Provides>,
    pub routes: Router,
}

/// Starts an app in this process. Of `peers`, it reaches only those that its row names.
pub async fn start(row: &Row, context: &Context, peers: &[Peer]) -> Result<Started> {
    let mut context = context.clone();
    context.operations = crate::ALL.clone();
    for peer in peers.iter().filter(|peer| row.peers.contains(&peer.row.name)) {
        context.operations.join(&peer.row.app.operations(), peer.routes.clone());
        if let Some(service) = peer.service.clone() {
            service.join(&mut context.peers);
        }
    }
    let started = row.app.start(&context).await;
    let mut started = started.map_err(|error| anyhow!("{} cannot start: {error}", row.name))?;
    started.routes = started.routes.layer(Extension(context.limits));
    Ok(started)
}
