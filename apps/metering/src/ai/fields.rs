//! Which fields of a request reach the model's upstream. Providers keep adding ones that cost more
//! than the tokens show, such as a dearer model, a faster tier or a web search.

use serde_json::{Map, Value};

use super::Api;

/// These four lists change nothing in the bill but the count of tokens.
#[rustfmt::skip]
const CHAT: &[&str] = &[
    "messages", "model", "n", "stream", "stream_options", "max_tokens", "max_completion_tokens",
    // Sampling.
    "temperature", "top_p", "top_k", "top_a", "min_p", "typical_p", "seed", "random_seed", "stop",
    "stop_token_ids", "presence_penalty", "frequency_penalty", "repetition_penalty",
    "repeat_penalty", "logit_bias", "logprobs", "top_logprobs",
    // The shape of the answer.
    "response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice",
    "guided_grammar", "verbosity", "tools", "tool_choice", "parallel_tool_calls", "functions",
    "function_call",
    // Reasoning, which is billed as output.
    "reasoning_effort", "reasoning", "reasoning_format", "include_reasoning", "thinking",
    "enable_thinking", "chat_template_kwargs",
    // Labels.
    "user", "safety_identifier", "prompt_cache_key", "safe_prompt",
];
const EMBEDDINGS: &[&str] =
    &["input", "model", "encoding_format", "dimensions", "input_type", "user"];
#[rustfmt::skip]
const RESPONSES: &[&str] = &[
    "input", "instructions", "model", "stream", "temperature", "top_p", "top_logprobs", "text", "include",
    "truncation", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "metadata", "user",
    "safety_identifier", "prompt_cache_key",
];
#[rustfmt::skip]
const MESSAGES: &[&str] = &[
    "messages", "system", "model", "stream", "temperature", "top_p", "top_k", "stop_sequences",
    "output_config", "tools", "tool_choice", "thinking", "cache_control", "metadata",
];
/// The buyer runs these tools. The provider runs any other kind, and charges for that.
const BUYERS_TOOLS: [&str; 2] = ["function", "custom"];
/// How many withheld fields an answer names, and how much of each name.
const MAX_NAMED: usize = 32;
const MAX_NAME_CHARS: usize = 64;

/// Removes what is neither harmless nor `allowed`. Returns its names, as the value of a header.
pub fn withhold(api: Api, body: &mut Map<String, Value>, allowed: &[String]) -> String {
    let harmless = match api {
        Api::Chat => CHAT,
        Api::Embeddings => EMBEDDINGS,
        Api::Responses => RESPONSES,
        Api::Messages => MESSAGES,
    };
    let (mut withheld, is_allowed) =
        (Vec::new(), |name: &str| allowed.iter().any(|one| one == name));
    body.retain(|name, value| {
        let passes = harmless.contains(&name.as_str()) || is_allowed(name);
        withheld.extend((!passes && !value.is_null()).then(|| name.clone()));
        passes
    });
    if let Some(Value::Array(tools)) = body.get_mut("tools").filter(|_| !is_allowed("tools")) {
        // A tool with no type is a function only if it has one, or Anthropic's schema for one.
        let is_hosted = |tool: &mut Value| match tool["type"].as_str() {
            Some(kind) => !BUYERS_TOOLS.contains(&kind),
            None => tool["function"].is_null() && tool["input_schema"].is_null(),
        };
        let before = withheld.len();
        let hosted = tools.extract_if(.., is_hosted);
        withheld.extend(
            hosted.map(|tool| format!("tools.{}", tool["type"].as_str().unwrap_or("other"))),
        );
        if tools.is_empty() && withheld.len() > before {
            body.retain(|name, _| {
                !["tools", "tool_choice", "parallel_tool_calls"].contains(&name.as_str())
            });
        }
    }
    let plain = |c: char| if c.is_ascii_alphanumeric() || "_-.:".contains(c) { c } else { '?' };
    let shown = |name: &String| name.chars().take(MAX_NAME_CHARS).map(plain).collect::<String>();
    withheld.iter().take(MAX_NAMED).map(shown).collect::<Vec<_>>().join(", ")
}
