//! The APIs by which a model is called: their paths, and how each reports what it has used.

use serde_json::Value;

use crate::call::{MAX_TOKENS, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// The first three are OpenAI's, and the last is Anthropic's.
    Chat,
    Embeddings,
    Responses,
    Messages,
}

impl Api {
    /// What a client appends to its base URL.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Embeddings => "/embeddings",
            Self::Responses => "/responses",
            Self::Messages => "/messages",
        }
    }

    /// The base of a path or a URL, and the API that the rest of it names. By default that is chat.
    pub fn split(path: &str) -> (&str, Self) {
        let mut all = [Self::Chat, Self::Embeddings, Self::Responses, Self::Messages].into_iter();
        all.find_map(|api| Some((path.strip_suffix(api.path())?, api)))
            .unwrap_or((path, Self::Chat))
    }

    /// Whether a body is an answer, and not some other JSON that came with a status of 200.
    pub fn is_answer(self, body: &Value) -> bool {
        match self {
            Self::Chat => body["choices"].is_array(),
            Self::Embeddings => body["data"].is_array(),
            Self::Responses => body["output"].is_array() && body["status"] != "failed",
            Self::Messages => body["content"].is_array(),
        }
    }

    /// Reads a `usage` object. None if it does not say.
    pub fn usage(self, usage: &Value) -> Option<Usage> {
        let tokens =
            |pointer: &str| Some(usage.pointer(pointer)?.as_u64()?.min(MAX_TOKENS.into()) as u32);
        let first = |pointers: &[&str]| pointers.iter().find_map(|it| tokens(it)).unwrap_or(0);
        let (input_tokens, cached, cache_write, output) = match self {
            Self::Chat | Self::Embeddings => (
                tokens("/prompt_tokens")
                    .or(tokens("/total_tokens").filter(|_| self == Self::Embeddings))?,
                first(&["/prompt_tokens_details/cached_tokens", "/prompt_cache_hit_tokens"]),
                first(&["/prompt_tokens_details/cache_write_tokens"]),
                tokens("/completion_tokens"),
            ),
            Self::Responses => (
                tokens("/input_tokens")?,
                first(&["/input_tokens_details/cached_tokens"]),
                first(&["/input_tokens_details/cache_write_tokens"]),
                tokens("/output_tokens"),
            ),
            // Here alone, `input_tokens` leaves out what touched the cache.
            Self::Messages => {
                let [read, written] = ["/cache_read_input_tokens", "/cache_creation_input_tokens"]
                    .map(|it| first(&[it]));
                (tokens("/input_tokens")? + read + written, read, written, tokens("/output_tokens"))
            }
        };
        // Some providers count reasoning in the total alone.
        let beyond_input = tokens("/total_tokens").map(|total| total.saturating_sub(input_tokens));
        let output_tokens = if self == Self::Embeddings { 0 } else { output.max(beyond_input)? };
        let cached_tokens = cached.min(input_tokens);
        let cache_write_tokens = cache_write.min(input_tokens - cached_tokens);
        // No prompt is empty, so zeros are a server's way of not saying.
        (input_tokens > 0).then_some(Usage {
            input_tokens,
            cached_tokens,
            cache_write_tokens,
            output_tokens,
            estimated: false,
        })
    }

    /// The bytes of text that an answer or an event holds: content, reasoning and tool calls.
    pub fn written(self, answer: &Value) -> usize {
        match (self, answer["type"].as_str()) {
            (Self::Chat, _) => {
                let choices = answer["choices"].as_array().into_iter().flatten();
                choices.map(|choice| text(&choice["message"]) + text(&choice["delta"])).sum()
            }
            (Self::Embeddings, _) | (Self::Messages, Some("message_delta")) => 0,
            (Self::Responses, _) => text(&answer["output"]) + text(&answer["delta"]),
            (Self::Messages, _) => text(&answer["content"]) + text(&answer["delta"]),
        }
    }
}

fn text(value: &Value) -> usize {
    const LABELS: [&str; 6] = ["role", "id", "type", "status", "signature", "encrypted_content"];
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(text).sum(),
        Value::Object(members) => members
            .iter()
            .filter(|(name, _)| !LABELS.contains(&name.as_str()))
            .map(|(_, value)| text(value))
            .sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_api_reports_the_same_call_in_its_own_words() {
        let details = json!({"cached_tokens": 60, "cache_write_tokens": 30});
        let expected = Usage {
            input_tokens: 100,
            cached_tokens: 60,
            cache_write_tokens: 30,
            output_tokens: 7,
            estimated: false,
        };
        for (api, usage) in [
            (
                Api::Chat,
                json!({"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": details}),
            ),
            (
                Api::Responses,
                json!({"input_tokens": 100, "output_tokens": 7, "input_tokens_details": details}),
            ),
            (
                Api::Messages,
                json!({"input_tokens": 10, "output_tokens": 7, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}),
            ),
        ] {
            assert_eq!(api.usage(&usage), Some(expected), "{api:?}");
        }
    }

    #[test]
    fn no_more_is_cached_than_was_read() {
        let details = json!({"cached_tokens": 900, "cache_write_tokens": 900});
        let usage =
            json!({"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": details});
        let Usage { cached_tokens, cache_write_tokens, .. } = Api::Chat.usage(&usage).unwrap();
        assert_eq!((cached_tokens, cache_write_tokens), (100, 0));
    }
}
