//! The MCP methods.

use std::sync::Arc;

use axum::http::request::Parts;
use farebox_kit::{ApiError, Principal};
use farebox_plane::{Entry, FindToolRequest, McpServer, SearchRequest};
use farebox_wire::Usd;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListToolsResult,
        MetaObject, PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::{Map, json};

use crate::{
    Tools, output,
    paid::{Call, failure},
};

const PAGE: u32 = 50;
const PRICE: &str = "farebox/price";
const INSTRUCTIONS: &str = "A marketplace of tools, paid for by the call with x402. Each tool's \
    description starts with its price. `get_discovery_resources` searches them, and `describe` \
    gives the schema of any tool or API operation.";

#[derive(Clone)]
pub struct Server {
    pub tools: Arc<Tools>,
    /// None for the marketplace's own endpoint.
    pub publisher: Option<Arc<Publisher>>,
}

/// A publisher's server, whose endpoint has its tools under their own names, and no others.
pub struct Publisher {
    pub name: String,
    pub about: McpServer,
}

impl Server {
    fn name(&self) -> Option<String> {
        self.publisher.as_ref().map(|publisher| publisher.name.clone())
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let (name, instructions) = match &self.publisher {
            Some(publisher) => {
                (publisher.about.title.as_str(), publisher.about.instructions.as_deref())
            }
            None => ("farebox", Some(INSTRUCTIONS)),
        };
        let mut info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(name, env!("CARGO_PKG_VERSION")));
        info.instructions = instructions.map(String::from);
        info
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let offset =
            request.and_then(|request| request.cursor).map_or(Ok(0), |cursor| cursor.parse());
        let offset: u32 =
            offset.map_err(|_| ErrorData::invalid_params("cursor: must be a nextCursor", None))?;
        let search = SearchRequest {
            kind: Some("tool".into()),
            limit: PAGE,
            offset,
            server: self.name(),
            ..SearchRequest::default()
        };
        let found = self.tools.context.peers.marketplace.search(search).await;
        let found = found.map_err(|outage| {
            ErrorData::internal_error(ApiError::from(outage).to_string(), None)
        })?;
        let is_index = self.publisher.is_none();
        let mut tools =
            if is_index && offset == 0 { self.tools.builtin_tools() } else { Vec::new() };
        tools.extend(found.entries.into_iter().map(if is_index { listed } else { under_own_name }));
        let next = Some(offset.saturating_add(PAGE)).filter(|next| *next < found.total);
        Ok(ListToolsResult {
            next_cursor: next.map(|next| next.to_string()),
            ..ListToolsResult::with_all_items(tools)
        })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        mut context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let head = context.extensions.remove::<Parts>();
        let head = head.ok_or_else(|| ErrorData::internal_error("no HTTP request", None))?;
        let (name, arguments) = (&*request.name, request.arguments.unwrap_or_default());
        let caller = head.extensions.get::<Principal>().cloned();
        if self.publisher.is_none()
            && let Some(answer) = self.tools.call_builtin(name, caller, &arguments).await
        {
            return Ok(answer.map_or_else(failure, CallToolResult::structured).into());
        }
        let found = self
            .tools
            .context
            .peers
            .marketplace
            .find_tool(FindToolRequest { name: name.into(), server: self.name() });
        let result = match found.await {
            Ok(tool) if tool.entry.is_none() => {
                return Err(ErrorData::invalid_params("no such tool; tools/list names them", None));
            }
            Ok(tool) => {
                let entry = tool.entry.as_ref();
                let org = entry.and_then(|entry| entry.offer.as_ref()).map_or("", |it| &it.org);
                let caller = self.tools.context.limits.caller(&head.headers);
                let place = caller.call(org, entry.map_or("", |entry| &entry.listing)).into();
                // The SDK keeps running this after a hang-up, and the sale must learn of one.
                let sale =
                    self.tools.sell(Call { tool, arguments, meta: context.meta.0, head, place });
                context
                    .ct
                    .run_until_cancelled(sale)
                    .await
                    .unwrap_or_else(|| Err(ApiError::invalid("the call was cancelled")))
            }
            Err(outage) => Err(outage.into()),
        };
        Ok(result.unwrap_or_else(failure).into())
    }
}

fn under_own_name(mut entry: Entry) -> Tool {
    if let Some(tool) = &mut entry.tool {
        tool.name = tool.own_name.take().unwrap_or_default();
    }
    listed(entry)
}

/// A listing as a tool.
pub fn listed(entry: Entry) -> Tool {
    let (offer, tool) = (entry.offer.unwrap_or_default(), entry.tool.unwrap_or_default());
    let price = Usd::from_micros(offer.amount_micros);
    let cost =
        if price == Usd::ZERO { "Free.".into() } else { format!("Costs {price} USD a call.") };
    let description = format!("{cost} {}", offer.description.unwrap_or_default());
    let schema: Map<_, _> = serde_json::from_str(&tool.input_schema).unwrap_or_default();
    let meta = [(PRICE.into(), json!({"amount": price, "currency": "USD"}))];
    let mut listed = Tool::new(tool.name, description.trim_end().to_owned(), schema)
        .with_title(tool.title.unwrap_or(entry.name))
        .with_meta(MetaObject(meta.into_iter().collect()));
    listed.annotations = tool.annotations.and_then(|hints| serde_json::from_str(&hints).ok());
    let theirs = tool.output_schema.and_then(|schema| schema.parse().ok());
    listed.output_schema = theirs.map(|theirs| output::schema(&theirs).into());
    listed
}
