//! `GET /ai/models`: the public models, in a shape that both OpenAI's and Anthropic's clients read.

use axum::{Json, http::request::Parts};
use farebox_kit::{ApiError, clock::rfc3339};
use farebox_plane::{FindMeteredRequest, Metered};
use serde_json::{Value, json};

use crate::Meter;

fn entry(model: &Metered) -> Value {
    json!({
        "id": model.name, "object": "model", "created": model.created_ms / 1000, "owned_by": model.org,
        "type": "model", "display_name": model.name, "created_at": rfc3339(model.created_ms),
    })
}

/// A path that ends in `/models` lists them, and one with a name after that describes one.
pub async fn models(meter: &Meter, head: Parts) -> Result<Json<Value>, ApiError> {
    let path =
        percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy().to_lowercase();
    let path = path.trim_end_matches('/');
    if !path.ends_with("/models") {
        let (_, name) =
            path.split_once("/models/").ok_or_else(farebox_kit::operation::wrong_method)?;
        return Ok(Json(entry(&meter.find("model", name).await?)));
    }
    let marketplace = meter.context.peers.marketplace.clone();
    let find = async move { marketplace.find_metered(FindMeteredRequest::default()).await };
    let found = meter.context.limits.caller(&head.headers).browse(find).await??.listings;
    let data: Vec<_> = found.iter().filter(|listing| listing.kind == "model").map(entry).collect();
    let [first_id, last_id] = [data.first(), data.last()].map(|model| model.map(|it| &it["id"]));
    Ok(Json(
        json!({"object": "list", "has_more": false, "first_id": first_id, "last_id": last_id, "data": data}),
    ))
}
