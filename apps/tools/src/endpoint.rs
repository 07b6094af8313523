//! Streamable HTTP, with no sessions: each POST stands alone, and gets one JSON answer.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use farebox_kit::{
    ApiError,
    limits::{SMALL_BODY_BYTES, counted, hold_body},
    settle::HandOver,
};
use farebox_mcp::{CallMemory, DESCRIBE};
use farebox_plane::MCP_PATH;
use http_body_util::BodyExt;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::{Value, json};

use crate::{Tools, server::Server};

const MAX_BODY_BYTES: usize = 1024 * 1024;
/// What each JSON value of a request takes, in all the copies that are made of it.
const VALUE_BYTES: usize = 200;
const PARSE_ERROR: i32 = -32700;

type Service = StreamableHttpService<Server, NeverSessionManager>;

pub fn routes(tools: Arc<Tools>) -> Router {
    // The Host check protects servers that trust their network. This one trusts only API keys.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let served = tools.clone();
    let service = Service::new(move || Ok(Server(served.clone())), Arc::default(), config);
    Router::new()
        .route(MCP_PATH, post(async move |request| serve(&tools, service, request).await))
        .fallback(async || ApiError::not_found("route"))
}

async fn serve(tools: &Tools, service: Service, request: Request) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let (caller, body) =
        (tools.context.limits.caller(&head.headers), hold_body(&head, body, MAX_BODY_BYTES).await?);
    let parsed_bytes =
        (count_values(&body) * VALUE_BYTES + 2 * body.len()).saturating_sub(SMALL_BODY_BYTES);
    let memory = CallMemory::new(caller.memory().take(parsed_bytes)?);
    // The SDK would keep the last of two equal keys, in a payment too.
    let is_browsing = match farebox_wire::json::parse_document(&body) {
        Ok(message) => is_browsing(tools, &message),
        Err(error) => {
            let message = format!("the body is not valid JSON: {error}");
            let answer = json!({"jsonrpc": "2.0", "id": null, "error": {"code": PARSE_ERROR, "message": message}});
            return Ok((StatusCode::BAD_REQUEST, Json(answer)).into_response());
        }
    };
    // The SDK insists on both types, and curl names neither.
    let both = HeaderValue::from_static("application/json, text/event-stream");
    head.headers.insert(header::ACCEPT, both);
    let hand_over = HandOver::default();
    head.extensions.insert(hand_over.clone());
    head.extensions.insert(memory.clone());
    let answer = async move { service.handle(Request::from_parts(head, Body::from(body))).await };
    let mut response = if is_browsing { caller.browse(answer).await? } else { answer.await };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    // The answer is whole already, and the server holds it until the buyer has read it.
    let (head, body) = response.into_parts();
    let Ok(body) = body.collect().await;
    let body = Body::from(counted(body.to_bytes(), memory.into_share()));
    Ok(hand_over.watch(Response::from_parts(head, body)))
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
fn is_browsing(tools: &Tools, message: &Value) -> bool {
    let is_catalogue = |name: &str| {
        name == DESCRIBE || tools.context.operations.find(name).is_some_and(|spec| spec.is_browsing)
    };
    message["method"] == "tools/list"
        || message["params"]["name"].as_str().is_some_and(is_catalogue)
}

#[test]
fn what_is_inside_a_string_is_no_value() {
    assert_eq!(count_values(br#"{"a": "1,2\",[{\\", "b": [1, 2]}"#), 4);
}
