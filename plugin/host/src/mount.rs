//! The manifest's apps, as the host runs them.

use std::sync::Arc;

use anyhow::Result;
use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use farebox_kit::{Context, Direct};
use farebox_manifest::{APPS, Row, start_order};
use futures_util::{FutureExt, future::BoxFuture};
use tower::ServiceExt;

use crate::{
    peer::{Peer, start},
    processes::{self, Brief, Supervised},
};

/// In the order that they started.
pub struct Apps(pub Vec<Mounted>);

pub struct Mounted {
    pub row: Row,
    pub place: Place,
}

pub enum Place {
    Off,
    Here(Direct),
    Child(Arc<Supervised>),
}

impl Apps {
    /// Starts each app after its peers, as a child if there is a `brief` for one. Leaves every
    /// service in `context.peers`.
    pub async fn start(context: &mut Context, brief: Option<Brief>) -> Result<Self> {
        let (mut apps, mut peers) = (Vec::new(), Vec::new());
        let order = start_order(APPS)?;
        let mut children = match &brief {
            Some(brief) => Supervised::start_all(&order, context, brief).await?,
            None => Default::default(),
        };
        for row in order {
            let place = match children.remove(row.name) {
                _ if !row.is_on(&context.config) => {
                    tracing::warn!(
                        app = row.name,
                        "this beta app is off; name it in `beta` to turn it on"
                    );
                    Place::Off
                }
                Some(child) => {
                    peers.push(processes::peer(row, context)?);
                    Place::Child(child)
                }
                None => {
                    let started = start(&row, context, &peers).await?;
                    let routes = started.routes.with_state(());
                    peers.push(Peer { row, service: started.provides, routes: routes.clone() });
                    let routed: Direct = Arc::new(move |request| {
                        Box::pin(routes.clone().oneshot(request).map(IntoResponse::into_response))
                    });
                    Place::Here(started.direct.unwrap_or(routed))
                }
            };
            apps.push(Mounted { row, place });
        }
        peers
            .into_iter()
            .filter_map(|peer| peer.service)
            .for_each(|service| service.join(&mut context.peers));
        Ok(Self(apps))
    }

    /// The running app that serves `path`.
    pub fn owner(&self, path: &str) -> Option<&Mounted> {
        self.0.iter().find(|app| app.row.owns(path) && !matches!(app.place, Place::Off))
    }

    /// Stops the children, each before the peers that it still needs.
    pub async fn stop(&self) {
        for app in self.0.iter().rev() {
            if let Place::Child(child) = &app.place {
                child.stop().await;
            }
        }
    }
}

impl Mounted {
    pub fn serve(&self, request: Request) -> BoxFuture<'_, Response> {
        match &self.place {
            Place::Off => {
                Box::pin(async { farebox_kit::ApiError::not_found("route").into_response() })
            }
            Place::Here(app) => app(request),
            Place::Child(child) => {
                Box::pin(child.forward(request).map(IntoResponse::into_response))
            }
        }
    }
}
