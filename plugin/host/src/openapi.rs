//! The OpenAPI document, from the operations' definitions and their utoipa schemas.

use std::collections::BTreeMap;

use farebox_kit::{
    ErrorBody,
    operation::{Access, Field, Place, Shape, Spec},
};
use serde_json::{Map, Value, json};

const ABOUT: &str = "A pay-per-request rail. Amounts are US dollars in decimal strings, and times \
    are RFC 3339. Paid resources, under /r, follow x402 version 2, and /v1/mcp speaks MCP.";

/// The document for a server at `url`.
pub fn openapi(url: &str) -> Value {
    let mut schemas = Shape::of::<ErrorBody>().components;
    let mut paths = BTreeMap::<_, Map<_, _>>::new();
    for spec in crate::operations() {
        schemas.extend(spec.output.components.clone());
        schemas.extend(input_components(&spec));
        let methods = paths.entry(spec.path).or_default();
        methods.insert(spec.method.as_str().to_lowercase(), operation(&spec));
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Farebox",
            "version": env!("CARGO_PKG_VERSION"),
            "description": ABOUT,
            "license": {"name": "MIT", "identifier": "MIT"},
        },
        "servers": [{"url": url}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    })
}

/// The schemas that the body needs. What travels in the path is no part of it.
fn input_components(spec: &Spec) -> BTreeMap<String, Value> {
    let mut components = spec.input.components.clone();
    let Some(body) = components.get_mut(&spec.input.name).filter(|_| spec.has_body()) else {
        return BTreeMap::new();
    };
    for Field { name, .. } in spec.fields().iter().filter(|field| field.place == Place::Path) {
        for part in ["properties", "example"] {
            body.get_mut(part).and_then(Value::as_object_mut).map(|part| part.shift_remove(name));
        }
        if let Some(Value::Array(required)) = body.get_mut("required") {
            required.retain(|required| required != name);
        }
    }
    components
}

fn operation(spec: &Spec) -> Value {
    let (mut input, output) = spec.example();
    let outside_body = spec.fields().into_iter().filter(|field| field.place != Place::Body);
    let parameters: Vec<_> =
        outside_body.map(|field| parameter(input.shift_remove(&field.name), field)).collect();
    let mut responses = json!({"200": {"description": "Done.", "content": content(&spec.output.name, Some(output))}});
    for (status, when) in spec.errors() {
        responses[status.to_string()] =
            json!({"description": when, "content": content("ErrorBody", None)});
    }
    let (security, who) = match spec.access {
        Access::Public => (json!([{}, {"apiKey": []}]), "Needs no API key."),
        Access::Org if spec.for_wallets => {
            (json!([{"apiKey": []}]), "Needs an API key, or a wallet's access token.")
        }
        Access::Org => (json!([{"apiKey": []}]), "Needs an API key."),
        Access::SuperAdmin => (json!([{"apiKey": []}]), "Needs the SuperAdmin's API key."),
    };
    let mut operation = json!({
        "operationId": spec.id(),
        "tags": [spec.tag()],
        "summary": spec.summary,
        "description": format!("{who} The command is `farebox {}`.", spec.command),
        "security": security,
        "parameters": parameters,
        "responses": responses,
    });
    if spec.has_body() {
        operation["requestBody"] =
            json!({"required": true, "content": content(&spec.input.name, Some(input.into()))});
    }
    operation
}

fn parameter(example: Option<Value>, field: Field) -> Value {
    let place = if field.place == Place::Path { "path" } else { "query" };
    let mut parameter = json!({
        "name": field.name,
        "in": place,
        "description": field.description(),
        "required": field.required,
        "schema": field.schema,
    });
    if let Some(example) = example {
        parameter["example"] = example;
    }
    parameter
}

fn content(schema: &str, example: Option<Value>) -> Value {
    let mut media = json!({"schema": {"$ref": format!("#/components/schemas/{schema}")}});
    if let Some(example) = example {
        media["example"] = example;
    }
    json!({"application/json": media})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_document_is_current() {
        let committed: Value = include_str!("../../../sdk-gen/openapi.json").parse().unwrap();
        let stale = "it is stale; run `cargo run -q -- openapi > sdk-gen/openapi.json`";
        assert!(committed == openapi(crate::DEFAULT_URL), "{stale}");
    }

    #[test]
    fn every_operation_has_an_example_that_fits_its_schemas() {
        for spec in crate::operations() {
            let (input, output) = spec.example();
            for (shape, example) in [(&spec.input, input.into()), (&spec.output, output)] {
                let checked = jsonschema::validate(&shape.inlined(), &example);
                assert!(checked.is_ok(), "{}: {checked:?}", spec.id());
            }
        }
    }

    #[test]
    fn no_two_operations_or_schemas_share_a_name() {
        let (mut names, mut schemas) = (std::collections::HashSet::new(), BTreeMap::new());
        for spec in crate::operations() {
            assert!(names.insert(spec.id()) && names.insert(spec.command.into()), "{}", spec.id());
            assert!(!spec.summary.is_empty(), "{}", spec.id());
            for (name, schema) in spec.input.components.into_iter().chain(spec.output.components) {
                assert!(!name.starts_with("New"), "{name} is the name of a constructor in Go");
                assert_eq!(*schemas.entry(name).or_insert(schema.clone()), schema);
            }
        }
    }
}
