//! `farebox serve`.

use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use farebox::{Host, Options};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

pub async fn run(options: Options) -> Result<()> {
    let admin_key = options.data_dir.join("admin.key");
    let announce = async |host: &Host| {
        println!("Farebox is listening on {}", host.url());
        if admin_key.exists() {
            println!("The admin's API key is in {}", admin_key.display());
        }
        Ok(())
    };
    run_until_signalled(options, announce).await
}

/// Starts the host, calls `started`, and drains on SIGINT or SIGTERM.
pub async fn run_until_signalled(
    options: Options,
    started: impl AsyncFnOnce(&Host) -> Result<()>,
) -> Result<()> {
    start_logging()?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let host = Host::start(options).await?;
    let result = started(&host).await;
    if result.is_ok() {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
    host.stop().await;
    result
}

/// Logs to standard error: text on a terminal, and JSON lines anywhere else.
pub fn start_logging() -> Result<()> {
    let level = std::env::var("FAREBOX_LOG").unwrap_or_else(|_| "info".into());
    let level: LevelFilter = level.trim().parse().context("FAREBOX_LOG")?;
    // Libraries stay at warnings, since their debug output can hold headers. The MCP SDK quotes
    // upstreams' answers even in its errors.
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target("farebox", level)
        .with_target("rmcp", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).log_internal_errors(false);
    let lines = if stderr().is_terminal() {
        lines.boxed()
    } else {
        lines.json().flatten_event(true).boxed()
    };
    Ok(tracing_subscriber::registry().with(lines).with(targets).try_init()?)
}
