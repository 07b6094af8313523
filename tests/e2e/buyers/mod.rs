//! Every kind of buyer: other people's clients, a key alone, and a plain MCP client.

mod auto_pay;
mod dialects;
mod indexes;
mod matrix;
mod relay;
mod servers;

use futures_util::future::join_all;
use tokio::process::Command;

use crate::harness::*;

/// Imports an MCP server as `org`'s, with more `fields`.
async fn import(org: &Org, wallet: &str, server: &Process, mut fields: Value) -> Answer {
    (fields["upstream"], fields["price"]) = (server.url.as_str().into(), PRICE.into());
    fields["wallet"] = wallet.into();
    org.api.post("/v1/marketplace/imports", fields).await
}

/// The official TypeScript client, with no payment code, about to make `calls` at once.
fn plain_client(calls: &[Value]) -> Command {
    let mut client = script("mcp_plain.js");
    client.env("CALLS", json!(calls).to_string());
    client
}

async fn output(program: &mut Command) -> Value {
    succeeds(program).await.parse().unwrap()
}

/// The first text of each result that a plain client saw: of those that worked, and of the errors.
fn texts(seen: &Value) -> (Vec<String>, Vec<String>) {
    let of = |is_error: bool| {
        let results = seen["results"].as_array().unwrap().iter();
        let results = results.filter(|result| (result["isError"] == true) == is_error);
        results.map(|result| text(&result["content"][0]["text"])).collect()
    };
    (of(false), of(true))
}
