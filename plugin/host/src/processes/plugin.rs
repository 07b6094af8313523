//! `farebox plugin APP`: one app and any that shares its process, as a child of the host.

use std::{fs::File, io::stdin, sync::Arc};

use anyhow::{Context as _, Result, ensure};
use axum::{Router, extract::Request, response::IntoResponse};
use farebox_kit::{
    Config, Context,
    server::{self, Protocols},
};
use farebox_manifest::{APPS, start_order};
use farebox_plane::{serve::health_and_reflection_of, trace::Parent};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Brief, STOP, forward};
use crate::{
    data_dir,
    peer::{self, Peer},
    telemetry::{self, Telemetry},
};

/// Runs the app called `name` until the host stops it or is gone.
pub async fn run_plugin(name: &str) -> Result<()> {
    ensure!(APPS.iter().any(|row| row.process() == name), "no app runs as {name}");
    let (brief, closing) =
        attach_to_host().context("only `farebox serve --processes` starts a plugin")?;
    // The last process of this app may still be dying.
    let lock = File::create(data_dir::run_folder(&brief.data_dir)?.join(format!("{name}.lock")))?;
    lock.lock()?;
    let mut context = Context::new(
        brief.data_dir,
        Config::parse(&brief.config)?,
        brief.public_url,
        brief.host_run,
    );
    context.is_child = true;

    let telemetry = Telemetry::start(&context, &format!("farebox-{name}"))?;
    context.join_database().await.map_err(anyhow::Error::from_boxed)?;
    let apps = start(name, &context).await?;
    let (services, grpc): (Vec<_>, Vec<_>) =
        apps.iter().filter_map(|app| Some(app.service.clone()?.grpc())).unzip();
    let internal = grpc
        .into_iter()
        .fold(health_and_reflection_of(&services)?.1, Router::merge)
        .merge(telemetry::metrics::child_route())
        .with_state(());

    let apps = Arc::new(apps);
    let handle = move |_, request: Request| {
        // An app's path can hold a buyer's secrets, so the span is not named for it.
        let path = request.uri().path();
        let (name, routes) = match apps.iter().find(|app| app.row.owns(path)) {
            Some(app) => (app.row.name.to_owned(), &app.routes),
            None => (path.to_owned(), &internal),
        };
        let answer = Parent::of(request.headers())
            .resume(name, routes.clone().oneshot(forward::receive(request)));
        async move { answer.await.into_response() }
    };
    server::serve(data_dir::listen(&context.data_dir, name)?, Protocols::Both, closing, handle)
        .await;
    context.drain().await;
    telemetry.flush().await;
    Ok(())
}

/// Starts the apps of the process called `name`. They call each other directly.
async fn start(name: &str, context: &Context) -> Result<Vec<Peer>> {
    let mut peers = Vec::new();
    for row in start_order(APPS)?.into_iter().filter(|row| row.is_on(&context.config)) {
        peers.push(if row.process() == name {
            let started = peer::start(&row, context, &peers).await?;
            Peer { row, service: started.provides, routes: started.routes.with_state(()) }
        } else {
            super::peer(row, context)?
        });
    }
    peers.retain(|peer| peer.row.process() == name);
    Ok(peers)
}

/// Reads the brief, and ties this process's life to the host's.
fn attach_to_host() -> Result<(Brief, CancellationToken)> {
    // A frozen process cannot notice that its input has ended.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let brief = serde_json::from_str(&stdin().lines().next().context("no input")??)?;
    let closing = CancellationToken::new();
    let asked = closing.clone();
    std::thread::spawn(move || {
        stdin()
            .lines()
            .map_while(Result::ok)
            .filter(|line| line == STOP)
            .for_each(|_| asked.cancel());
        std::process::exit(1);
    });
    Ok((brief, closing))
}
