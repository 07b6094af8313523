//! The `bazaar` extension: how to call a resource, for the indexes that list it.

use serde_json::{Map, Value, json};

use crate::json;

/// The extension's key in `extensions`.
pub const NAME: &str = "bazaar";
/// The largest schema or example that a challenge repeats.
pub const MAX_PART_BYTES: usize = 1536;
/// How deep a schema lies in a payment that echoes the extension.
const DEPTH_OF_PARTS: usize = 7;

/// How a resource is called.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    /// An HTTP request.
    Http {
        /// The HTTP method.
        method: &'a str,
    },
    /// A call to an MCP tool.
    Tool {
        /// The tool's name.
        name: &'a str,
    },
}

/// Whether a client can echo a schema or an example within the limits on a payment.
pub fn fits(part: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
            Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
            _ => 0,
        }
    }
    DEPTH_OF_PARTS + depth(part) <= json::MAX_DEPTH && part.to_string().len() <= MAX_PART_BYTES
}

/// The extension: `info`, and a `schema` that `info` must satisfy. A method that it does not
/// cover is described as GET. `input` is a JSON Schema of the query, the JSON body or the tool's arguments.
pub fn declaration(call: Call<'_>, input: Option<Value>, output: Option<Value>) -> Value {
    let mut input = input.unwrap_or_else(|| json!({"type": "object"}));
    let mut schema =
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"});
    let (info, properties) = match call {
        Call::Tool { name } => (
            json!({"type": "mcp", "toolName": name, "transport": "streamable-http", "inputSchema": input}),
            json!({"type": {"const": "mcp"}, "toolName": {"type": "string"}, "inputSchema": {"type": "object"}}),
        ),
        Call::Http { method } => {
            let (method, place) = match method {
                "HEAD" | "DELETE" => (method, "queryParams"),
                "POST" | "PUT" | "PATCH" => (method, "body"),
                _ => ("GET", "queryParams"),
            };
            let mut info = json!({"type": "http", "method": method});
            if place == "body" {
                info["bodyType"] = "json".into();
            }
            // An example that we made up could break the schema, and indexes drop such a resource.
            if let Some(example) = input["examples"].get(0) {
                info[place] = example.clone();
            }
            take_root_keywords(&mut input).into_iter().for_each(|(name, part)| schema[name] = part);
            (info, json!({"type": {"const": "http"}, "method": {"const": method}, place: input}))
        }
    };
    let required: Vec<_> =
        ["type", "method", "toolName"].into_iter().filter(|key| info.get(key).is_some()).collect();
    let kind = output.as_ref().map_or(json!({}), |example| json!({"type": type_of(example)}));
    schema["properties"] = json!({
        "input": {"type": "object", "properties": properties, "required": required},
        "output": {"type": "object", "properties": {"type": {"type": "string"}, "example": kind}},
    });
    schema["required"] = json!(["input"]);
    let mut info = json!({"input": info});
    if let Some(example) = output {
        let kind = if example.is_string() { "text" } else { "json" };
        info["output"] = json!({"type": kind, "example": example});
    }
    json!({"info": info, "schema": schema})
}

/// Takes out what only the root of a schema can hold, and returns the parts that references need.
fn take_root_keywords(schema: &mut Value) -> Map<String, Value> {
    let Some(keywords) = schema.as_object_mut() else { return Map::new() };
    keywords.retain(|name, _| name != "$schema" && name != "$id");
    ["$defs", "definitions"]
        .into_iter()
        .filter_map(|name| keywords.shift_remove_entry(name))
        .collect()
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

#[test]
fn whatever_fits_can_be_echoed_in_a_payment() {
    let mut schema = json!({});
    while fits(&schema) {
        for call in [Call::Http { method: "POST" }, Call::Tool { name: "a" }] {
            let declared = declaration(call, Some(schema.clone()), Some(schema.clone()));
            assert!(
                json::parse(json!({"extensions": {NAME: declared}}).to_string().as_bytes()).is_ok()
            );
        }
        schema = json!({"items": schema});
    }
    assert!(schema.pointer("/items/items/items/items/items/items").is_some());
}
