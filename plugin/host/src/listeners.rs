//! The sockets that the outside reaches.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use socket2::SockRef;
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Past this the kernel drops a new connection, and its caller tries again only a second later.
const MAX_UNACCEPTED: i32 = 4096;

/// Closes them together, and waits for their requests.
#[derive(Default)]
pub struct Listeners {
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
}

pub async fn bind(listen: &str) -> Result<TcpListener> {
    let bound = match listen.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await,
        Err(_) => TcpListener::bind(listen.trim()).await,
    };
    let listener = bound.with_context(|| format!("cannot listen on {listen}; is it in use?"))?;
    SockRef::from(&listener).listen(MAX_UNACCEPTED)?;
    Ok(listener)
}
