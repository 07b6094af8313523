//! The stand-in model's other APIs, in the shapes that the official SDKs' types give. A prompt is four
//! counts of tokens: input, output, and of the input those read from and written to its cache.
//! With `cut` after them, a stream stops short.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::Path,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use parking_lot::Mutex;

use crate::harness::*;

pub fn routes(requests: Arc<Mutex<Vec<Value>>>) -> Router {
    let answer =
        async move |Path(api): Path<String>, headers: HeaderMap, Json(request): Json<Value>| {
            requests.lock().push(request.clone());
            let prompt =
                request["input"].as_str().or(request["messages"][0]["content"].as_str()).unwrap();
            let counts: Vec<u32> = prompt.split(' ').map_while(|word| word.parse().ok()).collect();
            let (counts, said) = (counts.try_into().unwrap(), format!("You said {prompt}"));
            let (whole, mut events) = match api.as_str() {
                "embeddings" => (embeddings(counts), Vec::new()),
                "responses" => response(counts, &said),
                _ if headers.contains_key("anthropic-version") => message(counts, &said),
                _ => return StatusCode::BAD_REQUEST.into_response(),
            };
            events.truncate(
                events.len() - if prompt.ends_with("cut") && !events.is_empty() { 2 } else { 0 },
            );
            if request["stream"] == true { stream(&events) } else { Json(whole).into_response() }
        };
    Router::new().route("/v1/{api}", post(answer))
}

fn stream(events: &[Value]) -> Response {
    let lines =
        events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", text(&event["type"])));
    ([("content-type", "text/event-stream")], lines.collect::<String>()).into_response()
}

fn embeddings([input, ..]: [u32; 4]) -> Value {
    let data = json!([{"object": "embedding", "index": 0, "embedding": [0.5, 1.5]}]);
    json!({"object": "list", "data": data, "usage": {"prompt_tokens": input, "total_tokens": input}})
}

fn response([input, output, cached, written]: [u32; 4], said: &str) -> (Value, Vec<Value>) {
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
    let item = |content: Value| json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content});
    let usage = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
        "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": input + output,
    });
    let begun = json!({"id": "resp_1", "object": "response", "status": "in_progress", "error": null, "output": [], "usage": null});
    let whole = json!({"id": "resp_1", "object": "response", "status": "completed", "error": null, "output": [item(json!([part(said)]))], "usage": usage});
    let events = vec![
        json!({"type": "response.created", "response": begun}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(json!([]))}),
        json!({"type": "response.content_part.added", "output_index": 0, "content_index": 0, "part": part("")}),
        json!({"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": said}),
        json!({"type": "response.output_text.done", "output_index": 0, "content_index": 0, "text": said}),
        json!({"type": "response.completed", "response": whole}),
    ];
    (whole, events)
}

fn message([input, output, cached, written]: [u32; 4], said: &str) -> (Value, Vec<Value>) {
    let block = |text: &str| json!({"type": "text", "text": text});
    let message = |content: Value, output: u32| {
        let usage = json!({
            "input_tokens": input - cached - written, "output_tokens": output,
            "cache_read_input_tokens": cached, "cache_creation_input_tokens": written,
        });
        json!({"id": "msg_1", "type": "message", "role": "assistant", "content": content, "usage": usage})
    };
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": block("")}),
        json!({"type": "ping"}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": said}}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": output, "input_tokens": null}}),
        json!({"type": "message_stop"}),
    ];
    (message(json!([block(said)]), output), events)
}
