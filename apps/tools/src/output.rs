//! The output schema that a listed tool shows.
//!
//! Clients hold every structured result to it, a challenge included, so it must allow our own
//! answers too. They also compile the schemas of a whole list at once, so one keyword that their
//! validator refuses would hide every publisher's tools. Only plain keywords are kept.

use serde_json::{Map, Value, json};

/// Where the publisher's schema is in ours.
const THEIRS: &str = "#/anyOf/0";
#[rustfmt::skip]
const PLAIN: [&str; 14] = [
    "type", "title", "description", "default", "examples", "const", "enum", "required",
    "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems",
];

pub fn schema(theirs: &Value) -> Map<String, Value> {
    let ours = [
        ("A request for payment", json!(["x402Version", "accepts"])),
        ("An error", json!(["error", "message"])),
        ("The receipt of a call that was served before", json!(["id", "settledVia"])),
    ];
    let ours = ours.map(|(about, required)| json!({"description": about, "required": required}));
    let any_of = [plain(theirs)].into_iter().chain(ours).collect();
    [("type".into(), "object".into()), ("anyOf".into(), any_of)].into_iter().collect()
}

/// A schema that allows all that `schema` does.
fn plain(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.as_bool().unwrap_or(true).into() };
    let lacks = |name: &str| !keywords.contains_key(name);
    let keep = |(name, value): (&String, &Value)| {
        let each = || Some(value.as_array()?.iter().map(plain).collect());
        let value = match name.as_str() {
            "enum" if *value == json!([]) => return None,
            _ if PLAIN.contains(&name.as_str()) => value.clone(),
            "properties" | "$defs" | "definitions" => value
                .as_object()?
                .iter()
                .map(|(name, schema)| (name.clone(), plain(schema)))
                .collect(),
            "items" if lacks("prefixItems") => plain(value),
            "additionalProperties" if lacks("patternProperties") => plain(value),
            "allOf" | "anyOf" => each()?,
            // With keywords gone, a value may fit two branches.
            "oneOf" if lacks("anyOf") => return Some(("anyOf".into(), each()?)),
            "$ref" => match value.as_str()?.split('/').collect::<Vec<_>>()[..] {
                ["#"] => THEIRS.into(),
                ["#", group @ ("$defs" | "definitions"), name] => {
                    format!("{THEIRS}/{group}/{name}").into()
                }
                _ => return None,
            },
            _ => return None,
        };
        Some((name.clone(), value))
    };
    keywords.iter().filter_map(keep).collect()
}
