//! A tool's JSON Schema. Publishers write it and buyers feed it, so its cost is bounded.

use std::collections::BTreeSet;

use farebox_kit::ApiError;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::work::{Work, target};

const MAX_BYTES: usize = 32 * 1024;
/// With every `$ref` written out, and one that recurses written out once.
const MAX_PARTS: usize = 10_000;
const MAX_DEPTH: usize = 96;
/// How many times a schema that recurses may be held against a part of one call's arguments.
const MAX_STEPS: usize = 1_000_000;
const MAX_BACKTRACKS: usize = 10_000;
const MAX_REGEX_BYTES: usize = 1024 * 1024;

/// Checks that `schema` can describe a tool's arguments, or its result.
pub fn check(schema: &Value) -> Result<(), String> {
    if schema["type"] != "object" {
        return Err(r#"must be a JSON Schema with "type": "object""#.into());
    }
    if schema.to_string().len() > MAX_BYTES {
        return Err(format!("is over the limit of {MAX_BYTES} bytes"));
    }
    for recursive in Survey::of(schema)?.recursive {
        // Null has no parts, so only a schema that goes round without reading any fails on it.
        if !Work::new(schema, MAX_PARTS)
            .fits(target(schema, recursive).unwrap_or(schema), &Value::Null)
        {
            return Err("refers to itself other than through a property or an item".into());
        }
    }
    compile(schema).map(drop)
}

/// A walk through a schema and its references.
struct Survey<'a> {
    root: &'a Value,
    parts: usize,
    /// The references that lead to where the walk is.
    trail: Vec<&'a str>,
    /// Those that are part of a circle.
    recursive: BTreeSet<&'a str>,
}

impl<'a> Survey<'a> {
    fn of(root: &'a Value) -> Result<Self, String> {
        let mut survey = Self { root, parts: 0, trail: Vec::new(), recursive: BTreeSet::new() };
        survey.visit(root, 0).map(|()| survey)
    }

    fn visit(&mut self, part: &'a Value, depth: usize) -> Result<(), String> {
        self.parts += 1;
        if depth > MAX_DEPTH || self.parts > MAX_PARTS {
            return Err(format!(
                "is over {MAX_DEPTH} deep or {MAX_PARTS} parts with each $ref written out"
            ));
        }
        match part {
            Value::Array(items) => items.iter().try_for_each(|item| self.visit(item, depth + 1)),
            Value::Object(members) => members.iter().try_for_each(|(key, member)| {
                match (key.as_str(), member.as_str()) {
                    ("$ref", Some(to)) => self.follow(to, depth + 1),
                    ("$dynamicRef" | "$recursiveRef", Some(_)) => {
                        Err(format!("{key} is not supported"))
                    }
                    // It would change what a pointer below it means.
                    ("$id" | "id", Some(_)) if !std::ptr::eq(part, self.root) && has_ref(part) => {
                        Err(format!("{key} is allowed only at the top"))
                    }
                    _ => self.visit(member, depth + 1),
                }
            }),
            _ => Ok(()),
        }
    }

    fn follow(&mut self, to: &'a str, depth: usize) -> Result<(), String> {
        let part =
            target(self.root, to).ok_or("a $ref must point into the schema, like #/$defs/Name")?;
        if let Some(start) = self.trail.iter().position(|earlier| *earlier == to) {
            self.recursive.extend(&self.trail[start..]);
        }
        if self.recursive.contains(to) {
            return Ok(());
        }
        self.trail.push(to);
        self.visit(part, depth)?;
        self.trail.pop();
        Ok(())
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
        let schema: Value = serde_json::from_str(&schema)
            .map_err(|error| ApiError::unavailable(error.to_string()))?;
        let recurses = Survey::of(&schema).is_ok_and(|survey| !survey.recursive.is_empty());
        if recurses && !Work::new(&schema, MAX_STEPS).fits(&schema, &arguments) {
            return Err(ApiError::invalid(
                "arguments: they are nested too deeply to check against this tool's schema",
            ));
        }
        let validator = compile(&schema).map_err(ApiError::unavailable)?;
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
            (json!({"dependentSchemas": {"items": {"$ref": "#"}}}), "refers to itself"),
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
    async fn a_schema_may_recurse_through_the_arguments_at_a_bounded_cost() {
        let kinds = || {
            (0..12).map(|kind| json!({"$ref": format!("#/$defs/kind{kind}")})).collect::<Value>()
        };
        let filter = |kind| {
            let properties =
                json!({"kind": {"const": kind}, "any_of": {"items": {"anyOf": kinds()}}});
            (format!("kind{kind}"), json!({"properties": properties}))
        };
        let defs: Value = (0..12).map(filter).collect();
        let schema = json!({"type": "object", "anyOf": kinds(), "$defs": defs});
        check(&schema).unwrap();
        let nested = |depth, kind| {
            let arguments =
                (0..depth).fold(json!({"kind": kind}), |inner, _| json!({"any_of": [inner]}));
            check_arguments(schema.to_string(), arguments)
        };
        nested(3, 11).await.unwrap();
        assert!(nested(2, 12).await.is_err());
        assert!(nested(20, 12).await.unwrap_err().to_string().contains("too deeply"));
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
