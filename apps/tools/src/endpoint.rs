//! Streamable HTTP, with no sessions: each POST stands alone, and gets one JSON answer unless it asks
//! for progress.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::post,
};
use farebox_kit::{
    ApiError,
    limits::{SMALL_BODY_BYTES, counted, hold_body},
    settle::HandOver,
};
use farebox_mcp::{CallMemory, DESCRIBE, Progress};
use farebox_plane::{FindServerRequest, MCP_PATH, rail::TOOL_CALL};
use http_body_util::BodyExt;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};

use crate::{
    Tools, progress,
    server::{Publisher, Server},
};

const MAX_BODY_BYTES: usize = 1024 * 1024;
/// What each JSON value of a request takes, in all the copies that are made of it.
const VALUE_BYTES: usize = 200;
const PARSE_ERROR: i32 = -32700;

type Service = StreamableHttpService<Server, NeverSessionManager>;

pub fn routes(tools: Arc<Tools>) -> Router {
    Router::new()
        .route(MCP_PATH, post(async |State(tools), request| serve(tools, None, request).await))
        .route(&format!("{MCP_PATH}/{{name}}"), post(serve_publisher))
        .fallback(async || ApiError::not_found("route"))
        .with_state(tools)
}

async fn serve_publisher(
    State(tools): State<Arc<Tools>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response, ApiError> {
    let name = name.to_ascii_lowercase();
    let found =
        tools.context.peers.marketplace.find_server(FindServerRequest { name: name.clone() });
    let about = found.await?.server.ok_or_else(|| ApiError::not_found("MCP server"))?;
    serve(tools, Some(Publisher { name, about }.into()), request).await
}

fn service(server: Server) -> Service {
    // The Host check protects servers that trust their network. This one trusts only API keys.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    Service::new(move || Ok(server.clone()), Arc::default(), config)
}

async fn serve(
    tools: Arc<Tools>,
    publisher: Option<Arc<Publisher>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let (caller, body) =
        (tools.context.limits.caller(&head.headers), hold_body(&head, body, MAX_BODY_BYTES).await?);
    let parsed_bytes =
        (count_values(&body) * VALUE_BYTES + 2 * body.len()).saturating_sub(SMALL_BODY_BYTES);
    let memory = CallMemory::new(caller.memory().take(parsed_bytes)?);
    // The SDK would keep the last of two equal keys, in a payment too.
    let (is_browsing, progress_token) = match farebox_wire::json::parse_document(&body) {
        Ok(message) => {
            (is_browsing(&tools, publisher.is_some(), &message), progress_token(&head, &message))
        }
        Err(error) => {
            let message = format!("the body is not valid JSON: {error}");
            let answer = json!({"jsonrpc": "2.0", "id": null, "error": {"code": PARSE_ERROR, "message": message}});
            return Ok((StatusCode::BAD_REQUEST, Json(answer)).into_response());
        }
    };
    // The SDK insists on both types, and curl names neither.
    let both = HeaderValue::from_static("application/json, text/event-stream");
    head.headers.insert(header::ACCEPT, both);
    let service = service(Server { tools, publisher });
    match progress_token {
        _ if is_browsing => {
            caller.browse(answer(service, head, body, memory, HandOver::default())).await
        }
        None => Ok(answer(service, head, body, memory, HandOver::default()).await),
        Some(token) => {
            let (progress, reports) = Progress::channel();
            head.extensions.insert(progress);
            Ok(progress::stream(
                token,
                reports,
                answer(service, head, body, memory, HandOver::after_head()),
            )
            .await)
        }
    }
}

/// The token of a call that asks for progress, if its client can read a stream.
fn progress_token(head: &Parts, message: &Value) -> Option<Value> {
    let accepted = head.headers.get(header::ACCEPT)?.to_str().ok()?;
    let token = message.pointer("/params/_meta/progressToken").filter(|token| !token.is_null());
    token
        .filter(|_| message["method"] == TOOL_CALL && accepted.contains("text/event-stream"))
        .cloned()
}

async fn answer(
    service: Service,
    mut head: Parts,
    body: Bytes,
    memory: CallMemory,
    hand_over: HandOver,
) -> Response {
    head.extensions.insert(hand_over.clone());
    head.extensions.insert(memory.clone());
    let mut response = service.handle(Request::from_parts(head, Body::from(body))).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // The answer is whole already, and the server holds it until the buyer has read it.
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await;
    let body = Body::from(counted(body.to_bytes(), memory.into_share()));
    hand_over.watch(Response::from_parts(head, body))
}

/// About how many values some JSON has, found without the memory that parsing it takes.
fn count_values(json: &[u8]) -> usize {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let starts_value = |byte: &&u8| {
        is_in_string ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_in_string && b",[{".contains(byte)
    };
    json.iter().filter(starts_value).count()
}

/// Whether a message reads the catalogue.
fn is_browsing(tools: &Tools, is_publisher: bool, message: &Value) -> bool {
    let is_catalogue = |name: &str| {
        name == DESCRIBE || tools.context.operations.find(name).is_some_and(|spec| spec.is_browsing)
    };
    message["method"] == "tools/list"
        || !is_publisher && message["params"]["name"].as_str().is_some_and(is_catalogue)
}

#[test]
fn what_is_inside_a_string_is_no_value() {
    assert_eq!(count_values(br#"{"a": "1,2\",[{\\", "b": [1, 2]}"#), 4);
}
