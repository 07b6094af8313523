//! The plane for services outside the host. It serves the rail, and none of the rail's peers.

use std::{fs, time::Duration};

use anyhow::{Context as _, Result, anyhow, ensure};
use axum::{Router, extract::Request, response::IntoResponse, serve::Listener};
use farebox_kit::{
    Context,
    config::PlaneTcp,
    server::{self, Protocols},
    tls::TlsListener,
};
use farebox_plane::{
    rail::{Callers, CompleteRequest, rail_routes},
    serve::{self, ServingStatus},
    trace::Parent,
};
use sha2::{Digest, Sha256};
use tower::ServiceExt;

use crate::{
    data_dir,
    listeners::{Listeners, bind},
};

const MIN_TOKEN_BYTES: usize = 32;
const HEALTH_EVERY: Duration = Duration::from_secs(1);

pub async fn open(context: &Context, listeners: &Listeners) -> Result<()> {
    let (health, standard) = serve::health_and_reflection(Some("x402"))?;
    let routes = rail_routes(context.peers.rail.clone(), Callers::Outside).merge(standard);
    match data_dir::listen(&context.data_dir, "plane") {
        Ok(socket) => spawn(listeners, socket, routes.clone(), None),
        Err(error) => tracing::warn!(cause = format!("{error:#}"), "the plane has no Unix socket"),
    }
    if let Some(tcp) = &context.config.plane.tcp {
        let (listener, token) = secure(tcp).await.context("plane.tcp")?;
        tracing::info!(address = %listener.local_addr()?, "the plane is listening");
        spawn(listeners, listener, routes, Some(token));
    }

    let rail = context.peers.rail.clone();
    let report_health = async move {
        loop {
            // A report about no settlement changes nothing, and fails only if the rail is away.
            let answers = rail.complete(CompleteRequest::default()).await.is_ok();
            let status = if answers { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in ["", "x402"] {
                health.set_service_status(service, status).await;
            }
            tokio::time::sleep(HEALTH_EVERY).await;
        }
    };
    listeners.tasks.spawn(listeners.closing.clone().run_until_cancelled_owned(report_health));
    Ok(())
}

async fn secure(tcp: &PlaneTcp) -> Result<(TlsListener, [u8; 32])> {
    let token = fs::read_to_string(&tcp.token_file)
        .with_context(|| tcp.token_file.display().to_string())?;
    ensure!(
        token.trim().len() >= MIN_TOKEN_BYTES,
        "the token must be at least {MIN_TOKEN_BYTES} characters"
    );
    let listener = TlsListener::new(bind(&tcp.listen).await?, &tcp.cert_file, &tcp.key_file, "h2");
    Ok((listener.map_err(|error| anyhow!(error))?, digest(token.trim().as_bytes())))
}

/// Tokens are compared by their hashes, so that timing tells nothing about them.
fn digest(token: &[u8]) -> [u8; 32] {
    Sha256::digest(token).into()
}

fn spawn(
    listeners: &Listeners,
    listener: impl Listener<Addr: Clone + Sync + 'static>,
    routes: Router,
    token: Option<[u8; 32]>,
) {
    let handle = move |_, request: Request| {
        let admitted = token.is_none()
            || token == request.headers().get(serve::TOKEN).map(|shown| digest(shown.as_bytes()));
        let routes = routes.clone();
        async move {
            if admitted {
                Parent::of(request.headers())
                    .resume("plane", routes.oneshot(request))
                    .await
                    .into_response()
            } else {
                serve::unauthenticated()
            }
        }
    };
    listeners.tasks.spawn(server::serve(
        listener,
        Protocols::Both,
        listeners.closing.clone(),
        handle,
    ));
}
