//! The JSON Schema of an operation's input and output, and the fields that it implies.

use std::collections::BTreeMap;

use axum::http::Method;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Spec;

/// A named schema, with those that it refers to.
#[derive(Clone, Debug)]
pub struct Shape {
    pub name: String,
    /// Every schema by name, this one included.
    pub components: BTreeMap<String, Value>,
}

impl Shape {
    pub fn of<T: ToSchema>() -> Self {
        let (name, schema) = (T::name().into_owned(), T::schema());
        let mut schemas = vec![(name.clone(), schema)];
        T::schemas(&mut schemas);
        let components = schemas.into_iter().map(|(name, schema)| (name, simplify(json!(schema))));
        Self { name, components: components.collect() }
    }

    /// The schema with every reference written out.
    pub fn inlined(&self) -> Value {
        self.inline(self.components.get(&self.name).unwrap_or(&Value::Null))
    }

    fn inline(&self, schema: &Value) -> Value {
        let Value::Object(members) = schema else { return schema.clone() };
        let target =
            members.get("$ref").and_then(Value::as_str).and_then(|to| to.rsplit('/').next());
        let target = target.and_then(|name| self.components.get(name));
        let mut inlined = target.map_or(json!({}), |target| self.inline(target));
        for (key, member) in members.iter().filter(|(key, _)| *key != "$ref") {
            inlined[key] = self.inline(member);
        }
        inlined
    }
}

/// Rewrites "`T` or null" as `T`: Farebox leaves an absent field out, and never emits null.
fn simplify(schema: Value) -> Value {
    let Value::Object(mut members) = schema else { return schema };
    if let Some(Value::Array(choices)) = members.remove("oneOf") {
        let objects = choices.into_iter().filter(|choice| choice["type"] != "null");
        members.extend(objects.filter_map(|choice| choice.as_object().cloned()).flatten());
    }
    if let Some(kind @ Value::Array(_)) = members.get_mut("type") {
        *kind = kind[0].take();
    }
    Value::Object(members.into_iter().map(|(key, member)| (key, simplify(member))).collect())
}

/// Where a field of the input travels over HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Path,
    Query,
    Body,
}

/// The JSON type of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    Boolean,
    List,
    Object,
}

/// One field of an operation's input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Field {
    pub name: String,
    pub place: Place,
    pub kind: Kind,
    pub required: bool,
    pub schema: Value,
}

impl Field {
    pub fn description(&self) -> &str {
        self.schema["description"].as_str().unwrap_or_default()
    }

    /// Reads the field from a URL or a command line. Bad text stays text, for the input's own
    /// type to refuse by name.
    pub fn value_of(&self, text: &str) -> Value {
        let parsed = (self.kind != Kind::Text).then(|| serde_json::from_str(text).ok()).flatten();
        parsed.unwrap_or_else(|| text.into())
    }
}

impl Spec {
    pub fn has_body(&self) -> bool {
        self.method == Method::POST || self.method == Method::PATCH
    }

    pub fn fields(&self) -> Vec<Field> {
        let input = self.input.inlined();
        let field = |(name, schema): (&String, &Value)| {
            let place = match self.path.contains(&format!("{{{name}}}")) {
                true => Place::Path,
                false if self.has_body() => Place::Body,
                false => Place::Query,
            };
            let kind = match schema["type"].as_str() {
                Some("string") => Kind::Text,
                Some("integer") => Kind::Integer,
                Some("boolean") => Kind::Boolean,
                Some("array") if schema["items"]["type"] != "object" => Kind::List,
                _ => Kind::Object,
            };
            let required =
                input["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            Field { name: name.clone(), place, kind, required, schema: schema.clone() }
        };
        input["properties"].as_object().into_iter().flatten().map(field).collect()
    }
}
