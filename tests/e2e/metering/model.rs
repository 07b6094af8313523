//! A stand-in for an OpenAI-compatible server. A prompt is its input tokens, its output tokens, perhaps
//! those that it reads from and writes to its cache, and any of these words: `silent` reports no usage, `broken` is a 500, `held` waits to be released,
//! `thinks` has 600 tokens that only the total counts, and `strict` refuses `stream_options`.
//! A prompt that starts with `data:` or `:` is the stream itself, which waits at each `|`.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::harness::*;

#[derive(Clone)]
pub struct Model {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Value>>>,
    pub release: CancellationToken,
}

impl Model {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let model = Self {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            requests: Arc::default(),
            release: CancellationToken::new(),
        };
        let serving = model.clone();
        let app = Router::new()
            .route(
                "/v1/chat/completions",
                post(async move |Json(request)| serving.answer(request).await),
            )
            .merge(super::other_apis::routes(model.requests.clone()));
        tokio::spawn(axum::serve(listener, app).into_future());
        model
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    fn verbatim(&self, stream: &str) -> Response {
        let (first, rest) = stream.split_once('|').unwrap_or((stream, ""));
        let (rest, release) = (rest.to_owned(), self.release.clone());
        let rest = stream::once(async move {
            if !rest.is_empty() {
                release.cancelled().await;
            }
            rest
        });
        let events = stream::iter([first.to_owned()]).chain(rest).map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }

    async fn answer(&self, request: Value) -> Response {
        self.requests.lock().push(request.clone());
        let prompt = text(&request["messages"][0]["content"]);
        if prompt.starts_with("data:") || prompt.starts_with(':') {
            return self.verbatim(&prompt);
        }
        if prompt.contains("strict") && request.get("stream_options").is_some() {
            let error =
                json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]});
            return (StatusCode::UNPROCESSABLE_ENTITY, Json(error)).into_response();
        }
        let mut tokens: Vec<u32> = prompt.split(' ').map_while(|word| word.parse().ok()).collect();
        if tokens.is_empty() {
            tokens = vec![5, 5];
        }
        let total = tokens[0] + tokens[1] + if prompt.contains("thinks") { 600 } else { 0 };
        let mut usage = json!({"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": total});
        if let [_, _, cached, written] = tokens[..] {
            usage["prompt_tokens_details"] =
                json!({"cached_tokens": cached, "cache_write_tokens": written});
        }
        let usage = (!prompt.contains("silent")).then_some(usage);
        let gate =
            if prompt.contains("held") { self.release.clone() } else { CancellationToken::new() };
        if !prompt.contains("held") {
            gate.cancel();
        }
        if prompt.contains("broken") {
            return (StatusCode::INTERNAL_SERVER_ERROR, "key sk-hush is over quota")
                .into_response();
        }
        if request["stream"] != true {
            gate.cancelled().await;
            let choice = json!({"index": 0, "message": {"role": "assistant", "content": format!("You said {prompt}")}, "finish_reason": "stop"});
            return Json(json!({"id": "1", "choices": [choice], "usage": usage})).into_response();
        }
        let chunk = |content: &str, finish_reason: Option<&str>| {
            let choice = json!({"index": 0, "delta": {"role": "assistant", "content": content}, "finish_reason": finish_reason});
            format!("data: {}\n\n", json!({"id": "1", "choices": [choice], "usage": null}))
        };
        let usage = usage.filter(|_| request["stream_options"]["include_usage"] == true);
        let usage = usage.map(|usage| {
            format!("data: {}\r\n\r\n", json!({"id": "1", "choices": [], "usage": usage}))
        });
        let rest = chunk(&prompt, Some("stop")) + &usage.unwrap_or_default() + "data: [DONE]\n\n";
        let rest = stream::once(gate.cancelled_owned()).map(move |()| rest.clone());
        let events = stream::iter([": wait\n\n".into(), chunk("You said ", None)])
            .chain(rest)
            .map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }
}
