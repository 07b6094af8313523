//! Farebox's errors in the shape of the API that was called, so that its client shows the reason.

use axum::{
    extract::Request,
    http::{Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use farebox_kit::identity;
use http_body::Body as _;
use serde_json::{Value, json};

use super::Api;

/// A larger body is no error of ours.
const MAX_ERROR_BYTES: u64 = 64 * 1024;

pub async fn reshape(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let api = match Api::split(head.uri.path().trim_end_matches('/')).1 {
        _ if head.headers.contains_key("anthropic-version") => Api::Messages,
        api => api,
    };
    // Programs that call for chat with an account read `error` as a code. The official clients, which
    // send this header, do not.
    let has_account =
        identity::account_holder(&head).is_ok() || head.headers.contains_key(identity::BAD_KEY);
    let keeps_own = api == Api::Chat
        && head.method == Method::POST
        && has_account
        && !head.headers.contains_key("x-stainless-lang");
    let answer = next.run(Request::from_parts(head, body)).await;
    let is_small = answer.body().size_hint().upper().is_some_and(|bytes| bytes <= MAX_ERROR_BYTES);
    if keeps_own || answer.status().as_u16() < 400 || !is_small {
        return answer;
    }
    let (mut head, body) = answer.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let mut ours: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let (Some(code), Some(message)) = (ours["error"].as_str(), ours["message"].as_str()) else {
        return Response::from_parts(head, bytes.into());
    };
    ours["error"] =
        json!({"type": kind(api, head.status), "message": message, "code": code, "param": null});
    ours["type"] = "error".into();
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, ours.to_string().into())
}

fn kind(api: Api, status: StatusCode) -> &'static str {
    match (api, status.as_u16()) {
        (_, 401) => "authentication_error",
        (_, 402) => "billing_error",
        (_, 429) => "rate_limit_error",
        (Api::Messages, 403) => "permission_error",
        (Api::Messages, 404) => "not_found_error",
        (Api::Messages, 500..) => "api_error",
        (_, 500..) => "server_error",
        _ => "invalid_request_error",
    }
}

/// The data of the event that ends a stream in failure.
pub fn event(api: Api, message: &str) -> String {
    let error = json!({"type": kind(api, StatusCode::BAD_GATEWAY), "message": message});
    match api {
        Api::Chat | Api::Embeddings => json!({"error": {"message": message}}),
        Api::Responses | Api::Messages => {
            json!({"type": "error", "message": message, "error": error})
        }
    }
    .to_string()
}
