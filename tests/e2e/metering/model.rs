//! A stand-in for an OpenAI-compatible server. A prompt is its input tokens, its output tokens, and
//! any of these words: `silent` reports no usage, `broken` is a 500, `held` waits to be released.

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
        let app = Router::new().route(
            "/v1/chat/completions",
            post(async move |Json(request)| serving.answer(request).await),
        );
        tokio::spawn(axum::serve(listener, app).into_future());
        model
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    async fn answer(&self, request: Value) -> Response {
        self.requests.lock().push(request.clone());
        let prompt = text(&request["messages"][0]["content"]);
        let tokens: Vec<u32> = prompt.split(' ').map_while(|word| word.parse().ok()).collect();
        let usage = (!prompt.contains("silent"))
            .then(|| json!({"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}));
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
        let chunk = |content: &str| {
            format!(
                "data: {}\n\n",
                json!({"id": "1", "choices": [{"index": 0, "delta": {"content": content}}], "usage": null})
            )
        };
        let usage = usage.filter(|_| request["stream_options"]["include_usage"] == true);
        let usage = usage.map(|usage| {
            format!("data: {}\r\n\r\n", json!({"id": "1", "choices": [], "usage": usage}))
        });
        let rest = chunk(&prompt) + &usage.unwrap_or_default() + "data: [DONE]\n\n";
        let rest = stream::once(gate.cancelled_owned()).map(move |()| rest.clone());
        let events = stream::iter([": wait\n\n".into(), chunk("You said ")])
            .chain(rest)
            .map(Ok::<_, Infallible>);
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }
}
