//! An upper bound on the work of validating, found before the validator runs. A schema that
//! recurses can double that work with each level of a value.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::pattern::Cost;

/// Schemas inside one another, at one moment. The validator's stack must hold as many.
const MAX_NESTING: usize = 200;
/// The keywords whose schemas apply to the value itself: one or a list, and a map of them.
const IN_PLACE: [&str; 7] = ["allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
const IN_PLACE_BY_NAME: [&str; 2] = ["dependentSchemas", "dependencies"];
const FOR_MEMBERS: [&str; 2] = ["additionalProperties", "unevaluatedProperties"];
const FOR_ITEMS: [&str; 5] =
    ["items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"];

/// What a `$ref` points to.
pub fn target<'a>(root: &'a Value, to: &str) -> Option<&'a Value> {
    root.pointer(to.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?)
}

pub struct Work<'a> {
    root: &'a Value,
    patterns: &'a BTreeMap<String, Cost>,
    steps_left: usize,
    /// The work of the patterns that have been met so far.
    pub pattern_steps: usize,
    nesting: usize,
}

fn listed(keyword: &Value) -> &[Value] {
    keyword.as_array().map_or(std::slice::from_ref(keyword), Vec::as_slice)
}

fn named(keyword: &Value) -> impl Iterator<Item = &Value> {
    keyword.as_object().into_iter().flat_map(|schemas| schemas.values())
}

impl<'a> Work<'a> {
    pub fn new(root: &'a Value, patterns: &'a BTreeMap<String, Cost>, steps: usize) -> Self {
        Self { root, patterns, steps_left: steps, pattern_steps: 0, nesting: 0 }
    }

    fn match_text(&mut self, pattern: &str, text: &str) {
        let steps = self.patterns.get(pattern).map_or(0, |cost| cost.steps_for(text));
        self.pattern_steps = self.pattern_steps.saturating_add(steps);
    }

    /// Whether the steps suffice to hold `value` against every branch of `schema`.
    pub fn fits(&mut self, schema: &Value, value: &Value) -> bool {
        let Some(keywords) = schema.as_object() else { return true };
        if self.steps_left == 0 || self.nesting == MAX_NESTING {
            return false;
        }
        self.steps_left -= 1;
        self.nesting += 1;
        // To learn what is unevaluated, the validator goes through the other keywords again.
        let rounds = 1 + keywords.keys().filter(|name| name.starts_with("unevaluated")).count();
        let fits = (0..rounds)
            .all(|_| keywords.iter().all(|(name, keyword)| self.keyword(name, keyword, value)));
        self.nesting -= 1;
        fits
    }

    fn keyword(&mut self, name: &str, keyword: &Value, value: &Value) -> bool {
        let mut members = value.as_object().into_iter().flatten();
        let mut items = value.as_array().into_iter().flatten();
        match name {
            "$ref" => keyword
                .as_str()
                .and_then(|to| target(self.root, to))
                .is_none_or(|to| self.fits(to, value)),
            "properties" => {
                named_pairs(keyword, value).all(|(schema, member)| self.fits(schema, member))
            }
            "pattern" => {
                keyword
                    .as_str()
                    .zip(value.as_str())
                    .inspect(|(it, text)| self.match_text(it, text));
                true
            }
            "patternProperties" => members.all(|(key, member)| {
                keyword.as_object().into_iter().flatten().all(|(pattern, schema)| {
                    self.match_text(pattern, key);
                    self.fits(schema, member)
                })
            }),
            "propertyNames" => members.all(|(key, _)| self.fits(keyword, &key.as_str().into())),
            _ if IN_PLACE.contains(&name) => {
                listed(keyword).iter().all(|schema| self.fits(schema, value))
            }
            _ if IN_PLACE_BY_NAME.contains(&name) => {
                named(keyword).all(|schema| self.fits(schema, value))
            }
            _ if FOR_MEMBERS.contains(&name) => {
                members.all(|(_, member)| self.fits(keyword, member))
            }
            _ if FOR_ITEMS.contains(&name) => match keyword.as_array() {
                Some(tuple) => {
                    tuple.iter().zip(items).all(|(schema, item)| self.fits(schema, item))
                }
                None => items.all(|item| self.fits(keyword, item)),
            },
            _ => true,
        }
    }
}

/// Each schema of `properties` that `value` has a member for, with that member.
fn named_pairs<'a>(
    properties: &'a Value,
    value: &'a Value,
) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    let properties = properties.as_object().into_iter().flatten();
    properties.filter_map(|(name, schema)| Some((schema, value.get(name)?)))
}
