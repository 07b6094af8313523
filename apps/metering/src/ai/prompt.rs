//! A request to a model, and the limits that are put on it before it is forwarded.

use farebox_kit::ApiError;
use farebox_plane::Metered;
use serde_json::{Map, Value, json};

use super::{Api, fields};
use crate::call::{MAX_TOKENS, Usage};

/// What some servers take in place of an API's own limit, or multiply it by.
const OTHER_LIMITS: [&str; 5] =
    ["n_predict", "n_cmpl", "best_of", "max_new_tokens", "max_output_tokens"];
/// These bring in what the upstream has stored. That has no bound, and can be another buyer's.
const STORED: [&str; 4] = ["previous_response_id", "conversation", "prompt", "background"];
/// The parts of a prompt whose every token is in the request.
const PLAIN_PARTS: [&str; 14] = [
    "text",
    "input_text",
    "output_text",
    "summary_text",
    "refusal",
    "message",
    "reasoning",
    "thinking",
    "tool_use",
    "tool_result",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
];

/// An image or a file can be named in a few bytes, so each is allowed for apart.
const TOKENS_PER_ATTACHMENT: usize = 50_000;

pub struct Prompt {
    pub api: Api,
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
    pub fn read(api: Api, bytes: &[u8]) -> Result<Self, ApiError> {
        let body = farebox_wire::json::parse_document(bytes)
            .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))?;
        let (streams, wants_usage) = (
            body["stream"] == true && api != Api::Embeddings,
            body["stream_options"]["include_usage"] == true,
        );
        let Value::Object(body) = body else {
            return Err(ApiError::invalid("the body must be a JSON object"));
        };
        // Some servers read names in any case, and would take `Max_Tokens` over our own.
        let misspelt = body.keys().find(|name| {
            !name.is_ascii()
                || name.contains(char::is_uppercase)
                || OTHER_LIMITS.contains(&name.as_str()) && !limits(api).contains(&name.as_str())
        });
        if let Some(name) = misspelt {
            return Err(ApiError::invalid(format!("{name:.64}: this field is not forwarded")));
        }
        Ok(Self {
            api,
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
        let (api, is_allowed) =
            (self.api, |name: &str| model.allow_fields.iter().any(|it| it == name));
        let is_set =
            |name: &&str| self.body.get(*name).is_some_and(|it| !(it.is_null() || *it == false));
        if let Some(name) = STORED
            .into_iter()
            .find(|name| api == Api::Responses && is_set(name) && !is_allowed(name))
        {
            return Err(ApiError::invalid(format!(
                "{name}: this model keeps nothing between calls; send the whole input"
            )));
        }
        let choices = if api == Api::Chat { self.count("n")?.unwrap_or(1) } else { 1 };
        let mut each = u64::from(model.max_output_tokens) / choices;
        if each == 0 {
            return Err(ApiError::invalid(format!(
                "n: a call may write {} tokens in all",
                model.max_output_tokens
            )));
        }
        for name in limits(api) {
            each = each.min(self.count(name)?.unwrap_or(each));
            self.body.shift_remove(*name);
        }
        self.withheld = fields::withhold(api, &mut self.body, &model.allow_fields);
        self.forgo_usage();
        self.body.insert("model".into(), json!(model.upstream_model));
        let limit =
            if api == Api::Chat { Some(&*model.limit_field) } else { limits(api).first().copied() };
        if let Some(limit) = limit {
            self.body.extend([(limit.into(), json!(each)), ("stream".into(), json!(self.streams))]);
            self.max_output_tokens = (each * choices) as u32;
        }
        match api {
            Api::Chat if self.streams => {
                self.body.insert("stream_options".into(), json!({"include_usage": true}))
            }
            Api::Responses if !is_allowed("store") => {
                self.body.insert("store".into(), false.into())
            }
            _ => None,
        };
        let parts = ["messages", "input", "system"].iter().filter_map(|name| self.body.get(*name));
        let most = self.bytes + parts.map(attachments).sum::<usize>() * TOKENS_PER_ATTACHMENT;
        Ok(Usage {
            input_tokens: most.min(MAX_TOKENS as usize) as u32,
            output_tokens: self.max_output_tokens,
            ..Usage::estimate(0, 0)
        })
    }

    /// Stops asking for a stream's usage, and says whether it had asked.
    pub fn forgo_usage(&mut self) -> bool {
        self.body.shift_remove("stream_options").is_some()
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

/// The fields by which an API limits the output.
fn limits(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["max_tokens", "max_completion_tokens"],
        Api::Embeddings => &[],
        Api::Responses => &["max_output_tokens"],
        Api::Messages => &["max_tokens"],
    }
}

/// How many images, files and the like a list of messages or of parts holds.
fn attachments(items: &Value) -> usize {
    let count = |item: &Value| match item["type"].as_str() {
        Some(kind) if !PLAIN_PARTS.contains(&kind) => 1,
        _ => attachments(&item["content"]) + attachments(&item["output"]),
    };
    items.as_array().into_iter().flatten().map(count).sum()
}
