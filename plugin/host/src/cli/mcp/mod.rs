//! `farebox mcp`: relays JSON-RPC between stdio and a remote MCP server, and pays for its tools.
//! Messages pass through as plain JSON, so that the two ends may speak any version of the protocol.

mod budget;
mod purchase;
mod remote;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use farebox_wire::Usd;
use futures_util::StreamExt;
use reqwest::{
    Url,
    header::{HeaderName, HeaderValue},
};
use serde_json::{Value, json};
use tokio::{
    io::AsyncWriteExt,
    sync::mpsc,
    task::{AbortHandle, JoinSet},
};
use tokio_util::codec::{FramedRead, LinesCodec};

use self::{budget::Budget, purchase::Buyer, remote::Remote};
use super::{
    pay::header,
    payer::{self, Paying},
};

/// The largest message, in either direction.
const MAX_MESSAGE_BYTES: usize = 32 * 1024 * 1024;
const MAX_CALLS_AT_ONCE: usize = 256;
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;

#[derive(clap::Args)]
pub struct Mcp {
    /// The server's Streamable HTTP endpoint
    url: Url,
    /// The most to pay in all, in US dollars, over this run and earlier ones
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    budget: Usd,
    /// The file that holds what has been spent [default: one for each URL, in ~/.local/state/farebox]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// A header for the server, as `Name: value`
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    #[command(flatten)]
    paying: Paying,
}

impl Mcp {
    pub async fn run(self) -> Result<()> {
        let (client, payer) = self.paying.open(&self.url)?;
        let (payer, budget) = (payer?, Budget::open(self.budget, self.state, &self.url)?);
        let (agent, mut messages) = mpsc::channel::<Value>(MAX_CALLS_AT_ONCE);
        let headers = payer::headers(&client, &self.headers)?;
        let is_own = self.url.origin() == client.server.origin();
        let remote = Remote::new(client.http.clone(), self.url, headers, agent.clone());
        let buyer = Buyer { remote, client, payer, budget, is_own };
        let write = async move {
            let mut out = tokio::io::stdout();
            while let Some(message) = messages.recv().await {
                out.write_all(format!("{message}\n").as_bytes()).await?;
                out.flush().await?;
            }
            anyhow::Ok(())
        };
        tokio::try_join!(relay(Arc::new(buyer), agent), write).map(drop)
    }
}

/// Passes on what the agent writes, until it closes stdin and its last calls are answered.
async fn relay(buyer: Arc<Buyer>, agent: mpsc::Sender<Value>) -> Result<()> {
    let mut lines =
        FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_MESSAGE_BYTES));
    let (mut calls, mut listening) = (JoinSet::new(), JoinSet::new());
    let mut running = HashMap::<String, AbortHandle>::new();
    while let Some(line) = lines.next().await {
        let line = line.context("cannot read a message of at most 32 MiB from stdin")?;
        while calls.try_join_next().is_some() {}
        running.retain(|_, call| !call.is_finished());
        let message = match serde_json::from_str(&line) {
            Ok(message @ Value::Object(_)) => message,
            _ if line.trim().is_empty() => continue,
            _ => {
                agent
                    .send(error(
                        &Value::Null,
                        PARSE_ERROR,
                        "a message is one JSON object on one line",
                    ))
                    .await?;
                continue;
            }
        };
        let id = message["id"].clone();
        if id.is_null() || message["method"].is_null() {
            if message["method"] == "notifications/cancelled" {
                // Stopped here too, so that nothing is paid for it later.
                running
                    .remove(&message["params"]["requestId"].to_string())
                    .inspect(|call| call.abort());
            }
            // Awaited, since what follows may depend on it.
            buyer.notify(&message).await;
            if message["method"] == remote::INITIALIZED {
                let buyer = buyer.clone();
                listening.abort_all();
                listening.spawn(async move { buyer.remote.listen().await });
            }
        } else if calls.len() >= MAX_CALLS_AT_ONCE {
            let why = format!("more than {MAX_CALLS_AT_ONCE} calls at once; try again");
            agent.send(error(&id, INTERNAL_ERROR, &why)).await?;
        } else {
            let (buyer, agent) = (buyer.clone(), agent.clone());
            let call = calls.spawn(async move { agent.send(buyer.call(message).await).await });
            running.insert(id.to_string(), call);
        }
    }
    while calls.join_next().await.is_some() {}
    listening.shutdown().await;
    buyer.remote.close().await;
    Ok(())
}

fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}
