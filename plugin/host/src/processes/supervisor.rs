//! Keeps one child running: it restarts one that exits, and kills one that stops answering.

use std::{
    collections::BTreeMap,
    io,
    process::{ExitStatus, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use axum::{extract::Request, response::Response};
use farebox_kit::{ApiError, Context};
use farebox_manifest::Row;
use farebox_plane::{Remote, Unavailable};
use tokio::{io::AsyncWriteExt, process::Command, sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Brief, STOP, forward::Forwarder};
use crate::data_dir;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A child that lived this long is restarted at the first backoff again.
const STEADY_AFTER: Duration = Duration::from_secs(1);
const CHECK_WHILE_DOWN: Duration = Duration::from_millis(20);
const CHECK_WHILE_UP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default)]
pub struct State {
    pub pid: Option<u32>,
    pub healthy: bool,
    pub restarts: u32,
}

pub struct Supervised {
    app: &'static str,
    brief: String,
    remote: Remote,
    forwarder: Forwarder,
    restart_after: Duration,
    state: watch::Sender<State>,
    stopping: CancellationToken,
    task: TaskTracker,
}

impl Supervised {
    /// Starts the children of the apps in `order` that are on, and gives each app's. A child with two
    /// apps starts at the turn of the later one.
    pub async fn start_all(
        order: &[Row],
        context: &Context,
        brief: &Brief,
    ) -> Result<BTreeMap<&'static str, Arc<Self>>> {
        let rows: Vec<_> = order.iter().filter(|row| row.is_on(&context.config)).collect();
        let mut children = BTreeMap::new();
        for row in &rows {
            let together = rows.iter().filter(|other| other.process() == row.process());
            if together.clone().next_back().is_some_and(|last| last.name == row.name) {
                let child = Self::start(row.process(), context, brief).await?;
                children.extend(together.map(|row| (row.name, child.clone())));
            }
        }
        Ok(children)
    }

    /// Returns once the child is healthy. A first start that fails is not tried again.
    async fn start(app: &'static str, context: &Context, brief: &Brief) -> Result<Arc<Self>> {
        let child = Arc::new(Self {
            app,
            brief: serde_json::to_string(brief)? + "\n",
            remote: super::remote(app, context)?,
            forwarder: Forwarder::new(app, data_dir::socket(&context.data_dir, app)),
            restart_after: context.config.plane.restart_after_ms.duration(),
            state: watch::Sender::default(),
            stopping: CancellationToken::new(),
            task: TaskTracker::new(),
        });
        let mut states = child.state.subscribe();
        child.task.spawn(child.clone().supervise());
        child.task.close();
        let healthy = states.wait_for(|state| state.healthy || state.restarts > 0).await?.healthy;
        if !healthy {
            child.stop().await;
        }
        ensure!(healthy, "{app} did not start");
        Ok(child)
    }

    pub fn state(&self) -> State {
        *self.state.borrow()
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.task.wait().await;
    }

    /// This has no deadline of its own: a child that hangs is killed, which ends the request.
    pub async fn forward(&self, request: Request) -> Result<Response, ApiError> {
        if !self.state().healthy {
            return Err(Unavailable::new(self.app, "it is down").into());
        }
        self.forwarder.send(request).await
    }

    async fn supervise(self: Arc<Self>) {
        let mut backoff = FIRST_BACKOFF;
        while !self.stopping.is_cancelled() {
            let started = Instant::now();
            let ended = self
                .run_once()
                .await
                .map_or_else(|error| error.to_string(), |status| status.to_string());
            self.state.send_modify(|state| {
                *state = State { restarts: state.restarts + 1, ..State::default() }
            });
            if started.elapsed() >= STEADY_AFTER {
                backoff = FIRST_BACKOFF;
            }
            if !self.stopping.is_cancelled() {
                tracing::warn!(
                    app = self.app,
                    ended,
                    backoff_ms = backoff.as_millis() as u64,
                    "restarting"
                );
            }
            self.stopping.run_until_cancelled(sleep(backoff)).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn run_once(&self) -> io::Result<ExitStatus> {
        // On Linux this is the running binary, even after an upgrade has replaced its file.
        let binary = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut command = Command::new(binary);
        // In a group of its own, so that Ctrl-C reaches only the host, which stops apps in order.
        command
            .arg0("farebox")
            .args(["plugin", self.app])
            .stdin(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true);
        let mut child = command.spawn()?;
        self.state.send_modify(|state| state.pid = child.id());
        let mut input = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(self.brief.as_bytes()).await?;
        tokio::select! {
            status = child.wait() => return status,
            () = self.stopping.cancelled() => input.write_all(format!("{STOP}\n").as_bytes()).await?,
            () = self.until_unresponsive() => child.start_kill()?,
        }
        child.wait().await
    }

    /// A child gets as long as it needs to start, since it may be migrating its store.
    async fn until_unresponsive(&self) {
        let mut answered: Option<Instant> = None;
        loop {
            let healthy = self.remote.is_healthy().await;
            self.state.send_modify(|state| state.healthy = healthy);
            if healthy {
                answered = Some(Instant::now());
            } else if answered.is_some_and(|at| at.elapsed() >= self.restart_after) {
                return;
            }
            sleep(if healthy { CHECK_WHILE_UP } else { CHECK_WHILE_DOWN }).await;
        }
    }
}
