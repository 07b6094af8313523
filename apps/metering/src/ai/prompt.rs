//! A request for a chat completion, and the limits that are put on it before it is forwarded.

use farebox_kit::ApiError;
use farebox_plane::Metered;
use serde_json::{Map, Value, json};

use super::fields;
use crate::call::{MAX_TOKENS, Usage};

const LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];
/// What some servers take in place of those, or multiply them by.
const OTHER_LIMITS: [&str; 5] =
    ["n_predict", "n_cmpl", "best_of", "max_new_tokens", "max_output_tokens"];

/// An image or a file can be named in a few bytes, so each is allowed for apart.
const TOKENS_PER_ATTACHMENT: usize = 50_000;

pub struct Prompt {
    body: Map<String, Value>,
    bytes: usize,
    pub streams: bool,
    /// The buyer asked for the chunk that reports the usage.
    pub wants_usage: bool,
    /// Over all its choices.
    pub max_output_tokens: u32,
    /// The names of the fields that are not forwarded.
    pub withheld: String,
}

impl Prompt {
    pub fn read(bytes: &[u8]) -> Result<Self, ApiError> {
        let body = farebox_wire::json::parse_document(bytes)
            .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))?;
        let (streams, wants_usage) =
            (body["stream"] == true, body["stream_options"]["include_usage"] == true);
        let Value::Object(body) = body else {
            return Err(ApiError::invalid("the body must be a JSON object"));
        };
        // Some servers read names in any case, and would take `Max_Tokens` over our own.
        let misspelt = body.keys().find(|name| {
            !name.is_ascii()
                || name.contains(char::is_uppercase)
                || OTHER_LIMITS.contains(&name.as_str())
        });
        if let Some(name) = misspelt {
            return Err(ApiError::invalid(format!("{name:.64}: this field is not forwarded")));
        }
        Ok(Self {
            body,
            bytes: bytes.len(),
            streams,
            wants_usage,
            max_output_tokens: 0,
            withheld: String::new(),
        })
    }

    pub fn model(&self) -> String {
        self.body.get("model").and_then(Value::as_str).unwrap_or_default().to_lowercase()
    }

    fn count(&self, name: &str) -> Result<Option<u64>, ApiError> {
        let given = self.body.get(name).filter(|value| !value.is_null());
        let read = |value: &Value| {
            value
                .as_u64()
                .filter(|count| *count > 0)
                .ok_or_else(|| ApiError::invalid(format!("{name}: must be a whole number above 0")))
        };
        given.map(read).transpose()
    }

    /// Makes it a request to `model`, within its limit. Returns the most that it can use, since a
    /// token of text is at least a byte.
    pub fn bound(&mut self, model: &Metered) -> Result<Usage, ApiError> {
        let choices = self.count("n")?.unwrap_or(1);
        let mut each = u64::from(model.max_output_tokens) / choices;
        if each == 0 {
            return Err(ApiError::invalid(format!(
                "n: a call may write {} tokens in all",
                model.max_output_tokens
            )));
        }
        for name in LIMITS {
            each = each.min(self.count(name)?.unwrap_or(each));
            self.body.shift_remove(name);
        }
        self.withheld = fields::withhold(&mut self.body, &model.allow_fields);
        self.forgo_usage();
        self.body.extend([
            (model.limit_field.clone(), json!(each)),
            ("model".into(), json!(model.upstream_model)),
            ("stream".into(), json!(self.streams)),
        ]);
        self.body.extend(
            self.streams.then(|| ("stream_options".into(), json!({"include_usage": true}))),
        );
        self.max_output_tokens = (each * choices) as u32;
        Ok(Usage {
            input_tokens: (self.bytes + self.attachments() * TOKENS_PER_ATTACHMENT)
                .min(MAX_TOKENS as usize) as u32,
            output_tokens: self.max_output_tokens,
            estimated: true,
        })
    }

    /// Stops asking for a stream's usage, and says whether it had asked.
    pub fn forgo_usage(&mut self) -> bool {
        self.body.shift_remove("stream_options").is_some()
    }

    fn attachments(&self) -> usize {
        let messages = self.body.get("messages").and_then(Value::as_array).into_iter().flatten();
        messages
            .filter_map(|message| message["content"].as_array())
            .flatten()
            .filter(|part| part["type"] != "text")
            .count()
    }

    pub fn json(&self) -> String {
        json!(self.body).to_string()
    }

    /// The usage to bill if the upstream reports none.
    pub fn estimate(&self, output_bytes: usize) -> Usage {
        let usage = Usage::estimate(self.bytes, output_bytes);
        Usage { output_tokens: usage.output_tokens.min(self.max_output_tokens), ..usage }
    }
}

/// The usage that an answer or a chunk reports.
pub fn reported(answer: &Value) -> Option<Usage> {
    let tokens = |name: &str| Some(answer["usage"][name].as_u64()?.min(MAX_TOKENS.into()) as u32);
    let input_tokens = tokens("prompt_tokens")?;
    // Some providers count reasoning in the total alone.
    let beyond_input = tokens("total_tokens").map(|total| total.saturating_sub(input_tokens));
    let output_tokens = tokens("completion_tokens").max(beyond_input)?;
    let usage = Usage { input_tokens, output_tokens, estimated: false };
    // No prompt is empty, so zeros are a server's way of not saying.
    (usage.input_tokens > 0).then_some(usage)
}

/// The bytes of text that the choices of an answer or a chunk hold: content, reasoning and tool calls.
pub fn written(answer: &Value) -> usize {
    fn text(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(text).sum(),
            Value::Object(members) => members
                .iter()
                .filter(|(name, _)| !["role", "id", "type"].contains(&name.as_str()))
                .map(|(_, value)| text(value))
                .sum(),
            _ => 0,
        }
    }
    answer["choices"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|choice| text(&choice["message"]) + text(&choice["delta"]))
        .sum()
}
