//! `farebox plugin APP`: one app, as a child of the host.

use std::{fs::File, io::stdin};

use anyhow::{Context as _, Result};
use axum::{extract::Request, response::IntoResponse};
use farebox_kit::{
    Config, Context, Provides,
    server::{self, Protocols},
};
use farebox_manifest::APPS;
use farebox_plane::{serve::health_and_reflection, trace::Parent};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Brief, STOP, forward};
use crate::{
    data_dir, mount,
    telemetry::{self, Telemetry},
};

/// Runs the app called `name` until the host stops it or is gone.
pub async fn run_plugin(name: &str) -> Result<()> {
    let row = APPS
        .iter()
        .find(|row| row.name == name)
        .with_context(|| format!("no app is named {name}"))?;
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
    let peers =
        APPS.iter().filter(|peer| row.peers.contains(&peer.name) && peer.is_on(&context.config));
    let peers = peers.map(|peer| super::peer(*peer, &context)).collect::<Result<Vec<_>>>()?;
    let started = mount::start(row, &context, &peers).await?;
    let (service, grpc) = started.provides.map(Provides::grpc).unzip();
    let routes = started
        .routes
        .merge(grpc.unwrap_or_default())
        .merge(health_and_reflection(service)?.1)
        .merge(telemetry::metrics::child_route())
        .with_state(());

    let handle = move |_, request: Request| {
        // Any other path can hold a buyer's secrets.
        let path = request.uri().path();
        let name = if row.owns(path) { row.name.to_owned() } else { path.to_owned() };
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
