//! A tool's JSON Schema. Publishers write it and buyers feed it, so its cost is bounded.

use std::collections::{BTreeMap, BTreeSet};

use farebox_kit::limits::Limit;
use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

use crate::{
    pattern::{self, Cost},
    work::{Work, target},
};

const MAX_BYTES: usize = 32 * 1024;
/// With every `$ref` written out, and one that recurses written out once.
const MAX_PARTS: usize = 10_000;
const MAX_DEPTH: usize = 96;
const MAX_BACKTRACKS: usize = 10_000;
/// The memory of all its patterns, compiled.
pub(crate) const MAX_PATTERN_BYTES: Limit =
    Limit { name: "bytes of a tool's patterns", max: 16 * 1024 * 1024 };
/// Patterns that take more are compiled only in the browsing lane.
pub(crate) const CHEAP_PATTERN_BYTES: usize = 512 * 1024;
/// What one pattern may remember while it is matching.
const MAX_CACHE_BYTES: usize = 64 * 1024;

/// Checks that `schema` can describe a tool's arguments, or its result.
pub fn check(schema: &Value) -> Result<(), String> {
    if schema["type"] != "object" {
        return Err(r#"must be a JSON Schema with "type": "object""#.into());
    }
    if schema.to_string().len() > MAX_BYTES {
        return Err(format!("is over the limit of {MAX_BYTES} bytes"));
    }
    let survey = Survey::of(schema)?;
    let (pattern_bytes, max) = (survey.pattern_bytes(), MAX_PATTERN_BYTES.max);
    if pattern_bytes > max {
        MAX_PATTERN_BYTES.report();
        return Err(format!(
            "its patterns would take over {max} bytes to compile; write a bound such as {{1,20}} as `maxLength`"
        ));
    }
    for recursive in survey.recursive {
        // Null has no parts, so only a schema that goes round without reading any fails on it.
        if !Work::new(schema, &survey.patterns, MAX_PARTS)
            .fits(target(schema, recursive).unwrap_or(schema), &Value::Null)
        {
            return Err("refers to itself other than through a property or an item".into());
        }
    }
    if pattern_bytes <= CHEAP_PATTERN_BYTES {
        return compile(schema).map(drop);
    }
    jsonschema::meta::validate(schema).map_err(not_valid)
}

/// A walk through a schema and its references.
pub(crate) struct Survey<'a> {
    root: &'a Value,
    parts: usize,
    pub patterns: BTreeMap<String, Cost>,
    /// The references that lead to where the walk is.
    trail: Vec<&'a str>,
    /// Those that are part of a circle.
    pub recursive: BTreeSet<&'a str>,
}

impl<'a> Survey<'a> {
    pub fn of(root: &'a Value) -> Result<Self, String> {
        let (parts, patterns, trail, recursive) = Default::default();
        let mut survey = Self { root, parts, patterns, trail, recursive };
        survey.visit(root, 0).map(|()| survey)
    }

    /// A pattern that is used twice is compiled once.
    pub fn pattern_bytes(&self) -> usize {
        self.patterns.values().fold(0, |sum, cost| sum.saturating_add(cost.bytes))
    }

    fn count_pattern(&mut self, pattern: &str) {
        self.patterns.entry(pattern.into()).or_insert_with(|| pattern::cost(pattern));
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
                let keys = member.as_object().filter(|_| key == "patternProperties");
                let keys = keys.into_iter().flat_map(|schemas| schemas.keys().map(String::as_str));
                let own = member.as_str().filter(|_| key == "pattern");
                keys.chain(own).for_each(|pattern| self.count_pattern(pattern));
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

fn not_valid(error: impl std::fmt::Display) -> String {
    format!("is not a valid JSON Schema: {error}")
}

pub(crate) fn compile(schema: &Value) -> Result<Validator, String> {
    let patterns = PatternOptions::fancy_regex()
        .backtrack_limit(MAX_BACKTRACKS)
        .size_limit(MAX_PATTERN_BYTES.max)
        .dfa_size_limit(MAX_CACHE_BYTES);
    let options = jsonschema::options().offline().with_pattern_options(patterns);
    options.build(schema).map_err(not_valid)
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
            (json!({"patternProperties": {r"\p{L}{400}": {}}}), "patterns"),
            (json!({"pattern": r"\p{L}{20}", "required": "a"}), "not a valid JSON Schema"),
            (json!({"pattern": r"\p{L}{20}", "$schema": "https://a.example/own"}), "not a valid"),
            (json!({"type": "string"}), "object"),
        ] {
            let mut schema = json!({"type": "object"});
            schema.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
            let problem = check(&schema).unwrap_err();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
