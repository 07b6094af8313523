//! What the events of a stream add up to so far, and whether they have ended it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Api;
use crate::call::Usage;

/// Far more counts than a usage has.
const MAX_PARTS: usize = 64;

pub struct Tally {
    api: Api,
    pub output_bytes: usize,
    /// What the upstream has reported, unless more text has followed that.
    pub reported: Option<Usage>,
    /// Anthropic's usage comes in parts: the input at the start, and whatever has changed at the end.
    parts: Map<String, Value>,
    /// Whether each choice of a chat has given its reason for finishing.
    finished: BTreeMap<u64, bool>,
}

fn choices(chunk: &Value) -> impl Iterator<Item = &Value> {
    chunk["choices"].as_array().into_iter().flatten()
}

fn finish_reason(choice: &Value) -> Option<&str> {
    choice["finish_reason"].as_str().filter(|reason| !reason.is_empty())
}

pub fn is_failure(event: &Value) -> bool {
    !event["error"].is_null()
        || event["object"] == "error"
        || matches!(event["type"].as_str(), Some("error" | "response.failed"))
        || choices(event).any(|choice| finish_reason(choice) == Some("error"))
}

/// Whether an event is the last of a whole answer. A chat has `[DONE]` in its place.
pub fn is_last(event: &Value) -> bool {
    matches!(
        event["type"].as_str(),
        Some("response.completed" | "response.incomplete" | "message_stop")
    )
}

impl Tally {
    pub fn new(api: Api) -> Self {
        Self { api, output_bytes: 0, reported: None, parts: Map::new(), finished: BTreeMap::new() }
    }

    pub fn add(&mut self, event: &Value) {
        let bytes = self.api.written(event);
        self.output_bytes += bytes;
        let usage = match self.api {
            Api::Chat | Api::Embeddings => self.api.usage(&event["usage"]),
            Api::Responses => self.api.usage(&event["response"]["usage"]),
            Api::Messages => {
                let part = event["usage"].as_object().or(event["message"]["usage"].as_object());
                let known = part.into_iter().flatten().filter(|(_, count)| count.is_u64());
                self.parts.extend(
                    known
                        .take(MAX_PARTS.saturating_sub(self.parts.len()))
                        .map(|(name, count)| (name.clone(), count.clone())),
                );
                part.and_then(|_| self.api.usage(&self.parts.clone().into()))
            }
        };
        self.reported = usage.or(self.reported.filter(|_| bytes == 0));
        for choice in choices(event) {
            let index = choice["index"].as_u64().unwrap_or(0);
            *self.finished.entry(index).or_default() |= finish_reason(choice).is_some();
        }
    }

    pub fn has_choices(&self) -> bool {
        !self.finished.is_empty()
    }

    /// A chat may leave out its `[DONE]` only if every choice has finished.
    pub fn has_finished(&self) -> bool {
        self.has_choices() && self.finished.values().all(|done| *done)
    }
}
