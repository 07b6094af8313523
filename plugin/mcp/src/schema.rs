//! A tool's JSON Schema. Publishers write it and buyers feed it, so its cost is bounded.

use farebox_kit::ApiError;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

const MAX_BYTES: usize = 32 * 1024;
/// With every `$ref` written out.
const MAX_PARTS: usize = 10_000;
const MAX_DEPTH: usize = 48;
const MAX_BACKTRACKS: usize = 10_000;
const MAX_REGEX_BYTES: usize = 1024 * 1024;

/// Checks that `schema` can describe a tool's arguments.
pub fn check(schema: &Value) -> Result<(), String> {
    if schema["type"] != "object" {
        return Err(r#"must be a JSON Schema with "type": "object""#.into());
    }
    if schema.to_string().len() > MAX_BYTES {
        return Err(format!("is over the limit of {MAX_BYTES} bytes"));
    }
    count_parts(schema, schema, 0, &mut 0)?;
    compile(schema).map(drop)
}

fn count_parts(root: &Value, part: &Value, depth: usize, parts: &mut usize) -> Result<(), String> {
    *parts += 1;
    if depth > MAX_DEPTH || *parts > MAX_PARTS {
        return Err(format!(
            "refers to itself, or is over {MAX_DEPTH} deep or {MAX_PARTS} parts with each $ref written out"
        ));
    }
    let mut visit = |inner| count_parts(root, inner, depth + 1, parts);
    match part {
        Value::Array(items) => items.iter().try_for_each(visit),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| {
            match (key.as_str(), member.as_str()) {
                ("$ref", Some(to)) => {
                    let pointer = to.strip_prefix('#').filter(|pointer| !pointer.contains('%'));
                    let target = pointer.and_then(|pointer| root.pointer(pointer));
                    visit(target.ok_or("a $ref must point into the schema, like #/$defs/Name")?)
                }
                ("$dynamicRef" | "$recursiveRef", Some(_)) => {
                    Err(format!("{key} is not supported"))
                }
                // It would change what a pointer below it means.
                ("$id" | "id", Some(_)) if depth > 0 && has_ref(part) => {
                    Err(format!("{key} is allowed only at the top"))
                }
                _ => visit(member),
            }
        }),
        _ => Ok(()),
    }
}

fn has_ref(part: &Value) -> bool {
    part.to_string().contains("\"$ref\"")
}

fn compile(schema: &Value) -> Result<Validator, String> {
    let patterns =
        PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS).size_limit(MAX_REGEX_BYTES);
    let options = jsonschema::options().offline().with_pattern_options(patterns);
    options.build(schema).map_err(|error| format!("is not a valid JSON Schema: {error}"))
}

/// Checks `arguments` against a schema that passed [`check`], off the async threads.
pub async fn check_arguments(schema: String, arguments: Value) -> Result<(), ApiError> {
    let check = move || {
        let schema = serde_json::from_str(&schema).map_err(|error| error.to_string());
        let validator =
            schema.and_then(|schema| compile(&schema)).map_err(ApiError::unavailable)?;
        validator.validate(&arguments).map_err(|error| {
            ApiError::invalid(format!("arguments{}: {}", error.instance_path(), error.masked()))
        })
    };
    tokio::task::spawn_blocking(check)
        .await
        .map_err(|error| ApiError::unavailable(error.to_string()))?
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_that_could_run_without_end_or_reach_outside_is_refused() {
        let doubling: serde_json::Map<_, _> = (0..14)
            .map(|n| {
                let next = json!({"$ref": format!("#/$defs/d{}", n + 1)});
                (format!("d{n}"), json!({"allOf": [next, next]}))
            })
            .chain([("d14".into(), json!({}))])
            .collect();
        for (rest, cause) in [
            (json!({"allOf": [{"$ref": "#"}]}), "refers to itself"),
            (json!({"$defs": doubling}), "parts"),
            (json!({"$ref": "other.json"}), "must point into"),
            (json!({"$dynamicRef": "#a"}), "not supported"),
            (json!({"not": {"$id": "a", "$ref": "#/type"}}), "only at the top"),
            (json!({"required": "a"}), "not a valid JSON Schema"),
            (json!({"description": "x".repeat(MAX_BYTES)}), "limit"),
            (json!({"type": "string"}), "object"),
        ] {
            let mut schema = json!({"type": "object"});
            schema.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
            let problem = check(&schema).unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }

    #[tokio::test]
    async fn a_wrong_argument_is_named() {
        let schema = json!({
            "type": "object",
            "properties": {"to": {"$ref": "#/$defs/Place"}, "id": {"type": "string"}},
            "$defs": {"Place": {"properties": {"zip": {"pattern": "^(?=\\d)\\d{5}$"}}}},
        });
        check(&schema).unwrap();
        let with = |zip| check_arguments(schema.to_string(), json!({"to": {"zip": zip}}));
        with("12345").await.unwrap();
        assert!(with("1234").await.unwrap_err().to_string().starts_with("arguments/to/zip: "));
    }
}
