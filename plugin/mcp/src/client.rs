//! MCP over Streamable HTTP, to servers that publishers choose.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, Uri};
use farebox_kit::{
    ApiError, Config, StartError,
    outbound::{self, Forbidden, Guard},
};
use farebox_plane::McpServer;
use futures_util::future::BoxFuture;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rmcp::{
    RoleClient,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, PaginatedRequestParams,
        ProtocolVersion, Tool,
    },
    service::{ClientLifecycleMode, ClientServiceExt, RunningService, ServiceError},
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::{Map, Value};

use crate::{CallMemory, Progress, slash::Slashes, transport::OnlyAnswers};

/// The largest message that is read from an upstream.
pub const MAX_RESULT_BYTES: usize = 8 * 1024 * 1024;
const MAX_TOOLS: usize = 1000;

/// Obeys `allow_upstreams`, follows no redirect but for a last slash, and never repeats a call.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    guard: Guard,
    slashes: Slashes,
    timeout: Duration,
}

struct Guarded(Guard);

impl Resolve for Guarded {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.0.clone();
        Box::pin(
            async move { Ok(Box::new(guard.resolve(name.as_str()).await?.into_iter()) as Addrs) },
        )
    }
}

impl Client {
    pub fn new(config: &Config) -> Result<Self, StartError> {
        let (guard, slashes) =
            (Guard::allowing(&config.gateway.allow_upstreams), Slashes::default());
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(farebox_kit::tls::client()?)
            .dns_resolver(Arc::new(Guarded(guard.clone())))
            .no_proxy()
            .redirect(slashes.policy())
            .retry(reqwest::retry::never())
            .connect_timeout(config.gateway.connect_timeout_ms.duration())
            .pool_idle_timeout(outbound::POOL_IDLE_TIMEOUT);
        Ok(Self {
            http: http.build()?,
            guard,
            slashes,
            timeout: config.x402.handler_timeout_ms.duration(),
        })
    }

    /// Every tool of the server at `url`, and what it says of itself.
    pub fn tools<'a>(
        &'a self,
        url: &'a str,
        headers: HeaderMap,
    ) -> BoxFuture<'a, Result<(Vec<Tool>, McpServer), ApiError>> {
        self.in_time(async move {
            let session = self.connect(url, headers, self.transport(Default::default())).await?;
            let about = session.peer_info().map(|about| McpServer {
                title: about
                    .server_info
                    .clone()
                    .map(|it| it.title.unwrap_or(it.name))
                    .unwrap_or_default(),
                instructions: about.instructions.clone(),
            });
            let (mut tools, mut cursor) = (Vec::new(), None);
            loop {
                let asked = PaginatedRequestParams::default().with_cursor(cursor);
                let page = session.list_tools(Some(asked)).await.map_err(|_| failed())?;
                tools.extend(page.tools);
                if tools.len() > MAX_TOOLS {
                    return Err(ApiError::invalid(format!("it has more than {MAX_TOOLS} tools")));
                }
                cursor = page.next_cursor;
                if cursor.is_none() {
                    return Ok((tools, about.unwrap_or_default()));
                }
            }
        })
    }

    /// Calls one tool, in a session of its own, so that buyers share no state.
    pub fn call<'a>(
        &'a self,
        url: &'a str,
        headers: HeaderMap,
        tool: String,
        arguments: Map<String, Value>,
        watching: (CallMemory, Progress),
    ) -> BoxFuture<'a, Result<CallToolResult, ApiError>> {
        self.in_time(async move {
            let session = self.connect(url, headers, self.transport(watching)).await?;
            let call = CallToolRequestParams::new(tool).with_arguments(arguments);
            match session.call_tool_once(call).await {
                Ok(CallToolResponse::Complete(result)) => Ok(result),
                Ok(_) => Err(unusable("the tool asked for more input, which is not relayed")),
                Err(ServiceError::McpError(error)) => Err(unusable(&error.message)),
                Err(_) => Err(failed()),
            }
        })
    }

    fn transport(&self, (memory, progress): (CallMemory, Progress)) -> OnlyAnswers {
        OnlyAnswers(self.http.clone(), memory, progress)
    }

    /// Boxed, or each crate that awaits the work would compile its own copy of the MCP client.
    fn in_time<'a, T>(
        &'a self,
        work: impl Future<Output = Result<T, ApiError>> + Send + 'a,
    ) -> BoxFuture<'a, Result<T, ApiError>> {
        Box::pin(async {
            tokio::time::timeout(self.timeout, work).await.map_err(|_| outbound::timed_out())?
        })
    }

    async fn connect(
        &self,
        url: &str,
        headers: HeaderMap,
        http: OnlyAnswers,
    ) -> Result<RunningService<RoleClient, ()>, ApiError> {
        // The connector asks the guard again about a name, and never about a literal address.
        let uri: Uri = url.parse().map_err(|_| outbound::failed())?;
        if let Err(error) = self.guard.resolve(uri.host().unwrap_or("")).await {
            return Err(if error.is::<Forbidden>() { Forbidden.into() } else { failed() });
        }
        let first = self.slashes.spelling(url);
        let session = match (self.open(&first, &headers, &http).await, self.slashes.spelling(url)) {
            (None, second) if second != first => self.open(&second, &headers, &http).await,
            (session, _) => session,
        };
        session.ok_or_else(failed)
    }

    async fn open(
        &self,
        url: &str,
        headers: &HeaderMap,
        http: &OnlyAnswers,
    ) -> Option<RunningService<RoleClient, ()>> {
        let mut config = StreamableHttpClientTransportConfig::with_uri(url);
        config.custom_headers =
            headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
        config.reinit_on_expired_session = false;
        let transport = StreamableHttpClientTransport::with_client(http.clone(), config);
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        ().serve_with_lifecycle(transport, lifecycle).await.ok()
    }
}

fn unusable(why: &str) -> ApiError {
    let mut error = outbound::failed();
    error.body.message += &format!(": {why}");
    error
}

/// The cause is not shown or logged: it can quote the upstream's URL, or its echo of a secret.
fn failed() -> ApiError {
    tracing::warn!("an upstream MCP server failed");
    outbound::failed()
}
