//! What the surfaces say about an operation: its names, errors and example.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Access, Place, Spec};

impl Spec {
    fn segments(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.path.trim_start_matches("/v1").split('/').skip(1)
    }

    /// The name in OpenAPI and MCP, such as `get_x402_settlements_by_id`.
    pub fn id(&self) -> String {
        let words = self.segments().map(|word| word.replace('{', "by_").replace('}', ""));
        words.fold(self.method.as_str().to_lowercase(), |id, word| id + "_" + &word)
    }

    /// The group that it belongs to, which names a class in the SDKs.
    pub fn tag(&self) -> &'static str {
        self.segments().next().unwrap_or_default()
    }

    /// Each status of an error that it can answer, and when.
    pub fn errors(&self) -> BTreeMap<u16, &'static str> {
        let implied = [
            (true, 400, "The input is wrong. The message names the field."),
            (true, 401, "The API key is unknown or revoked, or is needed and missing."),
            (
                self.access == Access::Org && self.method != "GET",
                403,
                "The API key can only pay and read.",
            ),
            (self.access == Access::SuperAdmin, 403, "The API key is not the SuperAdmin's."),
            (self.path.contains('{'), 404, "There is none with this id, or it is someone else's."),
            (self.has_body(), 408, "The body took too long to arrive."),
            (self.has_body(), 413, "The body is over 256 KiB."),
            (true, 503, "An app is not answering. Try again after `Retry-After` seconds."),
        ];
        let implied = implied.into_iter().filter(|(applies, ..)| *applies);
        implied.map(|(_, status, when)| (status, when)).chain(self.own_errors.clone()).collect()
    }

    /// An input, and the answer to it.
    pub fn example(&self) -> (Map<String, Value>, Value) {
        let output = example_of(&self.output.inlined());
        let mut input = example_of(&self.input.inlined()).as_object().cloned().unwrap_or_default();
        for field in self.fields().into_iter().filter(|field| field.place == Place::Path) {
            if let Some(answered) = output.get(&field.name) {
                input.insert(field.name, answered.clone());
            }
        }
        (input, output)
    }
}

/// A schema's own example, or else one put together from those of its required parts.
fn example_of(schema: &Value) -> Value {
    if let Some(example) = schema.get("example") {
        return example.clone();
    }
    match schema["type"].as_str() {
        Some("array") => [example_of(&schema["items"])].into_iter().collect(),
        Some("object") => {
            let required = schema["required"].as_array().into_iter().flatten();
            let names = required.filter_map(Value::as_str);
            names.map(|name| (name, example_of(&schema["properties"][name]))).collect()
        }
        _ => Value::Null,
    }
}
