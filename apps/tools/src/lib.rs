//! `POST /v1/mcp`: the marketplace's tools, and Farebox's own operations, over MCP.
//! `POST /v1/mcp/{name}` has the tools of one publisher's server.
//!
//! It keeps nothing. It calls `marketplace` for a tool, the rail through `Settle`, and the
//! operations of `x402` and `ledger` on the caller's behalf.

mod builtin;
mod dialects;
mod endpoint;
mod output;
mod paid;
mod progress;
mod server;
mod upstream;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{App, Context, Settle, StartError, Started, outbound::Outbound};

/// The `tools` app.
pub struct ToolsApp;

struct Tools {
    context: Context,
    settle: Settle,
    mcp: farebox_mcp::Client,
    schemas: farebox_mcp::Schemas,
    outbound: Outbound,
}

#[async_trait]
impl App for ToolsApp {
    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let tools = Arc::new(Tools {
            context: context.clone(),
            settle: Settle::for_app(context),
            mcp: farebox_mcp::Client::new(&context.config)?,
            schemas: Default::default(),
            outbound: Outbound::new(&context.config)?,
        });
        Ok(Started::new(endpoint::routes(tools), None))
    }
}
