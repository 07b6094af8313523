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
use farebox_kit::{ApiError, server::read_body, settle::HandOver};
use farebox_plane::MCP_PATH;
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};
use serde_json::json;

use crate::{Tools, server::Server};

const MAX_BODY_BYTES: usize = 1024 * 1024;
const PARSE_ERROR: i32 = -32700;

type Service = StreamableHttpService<Server, NeverSessionManager>;

pub fn routes(tools: Arc<Tools>) -> Router {
    // The Host check protects servers that trust their network. This one trusts only API keys.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES)
        .disable_allowed_hosts();
    let service = Service::new(move || Ok(Server(tools.clone())), Arc::default(), config);
    Router::new()
        .route(MCP_PATH, post(async move |request| serve(&service, request).await))
        .fallback(async || ApiError::not_found("route"))
}

async fn serve(service: &Service, request: Request) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    let body = read_body(body, MAX_BODY_BYTES).await?;
    // The SDK would keep the last of two equal keys, in a payment too.
    if let Err(error) = farebox_wire::json::parse_document(&body) {
        let error =
            json!({"code": PARSE_ERROR, "message": format!("the body is not valid JSON: {error}")});
        let answer = json!({"jsonrpc": "2.0", "id": null, "error": error});
        return Ok((StatusCode::BAD_REQUEST, Json(answer)).into_response());
    }
    // The SDK insists on both types, and curl names neither.
    let both = HeaderValue::from_static("application/json, text/event-stream");
    head.headers.insert(header::ACCEPT, both);
    let hand_over = HandOver::default();
    head.extensions.insert(hand_over.clone());
    let mut response = service.handle(Request::from_parts(head, Body::from(body))).await;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(hand_over.watch(response.map(Body::new)))
}
