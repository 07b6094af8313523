//! `/openapi.json`, and the same operations as a page that needs no script and no other file.
//! `/` leads to the console.

use std::sync::{Arc, LazyLock};

use axum::{
    Router,
    body::Bytes,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    response::Redirect,
    routing::get,
};
use farebox_kit::operation::{Access, Spec};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn routes(public_url: &str) -> Router {
    // Each is written when it is first asked for, which most servers never are.
    let file = |kind: &'static str, write: fn(&str) -> String| {
        let public_url = public_url.to_owned();
        let text = Arc::new(LazyLock::new(move || Bytes::from(write(&public_url))));
        get(async move || {
            ([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], Bytes::clone(&text))
        })
    };
    Router::new()
        .route("/", get(async || Redirect::temporary("/console")))
        .route("/openapi.json", file("application/json", |url| crate::openapi(url).to_string()))
        .route("/docs", file("text/html; charset=utf-8", |url| page(url).into_string()))
}

fn page(public_url: &str) -> Markup {
    let operations = crate::operations();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Farebox API" }
                style { (PreEscaped(include_str!("reference.css"))) }
            }
            body {
                header {
                    h1 { "Farebox API" }
                    p {
                        "Amounts are US dollars in decimal strings. An error is "
                        code { "{error, message}" } ". For programs, there is "
                        a href="openapi.json" { "openapi.json" } ". For people, there is " a href="console" { "the console" } "."
                    }
                }
                nav #index aria-label="Operations" {
                    @for group in operations.chunk_by(|one, next| one.tag() == next.tag()) {
                        strong { (group[0].tag()) }
                        ul { @for spec in group { li { a href={ "#" (spec.id()) } { (spec.summary) } } } }
                    }
                }
                main { @for spec in &operations { (section(spec, public_url)) } }
            }
        }
    }
}

fn section(spec: &Spec, public_url: &str) -> Markup {
    let (_, output) = spec.example();
    let who = match spec.access {
        Access::Public => "anyone",
        Access::Org => "any API key",
        Access::SuperAdmin => "the SuperAdmin",
    };
    html! {
        section id=(spec.id()) {
            h2 { (spec.summary) }
            p { code.route { (spec.method) " " (spec.path) } " for " (who) }
            p {
                "Command " code { "farebox " (spec.command) } ", "
                @if spec.for_agents { "MCP tool and " } "SDK method " code { (spec.id()) }
            }
            (fields("Input", &spec.input.inlined()))
            (fields("Answer", &spec.output.inlined()))
            h3 { "Example" }
            pre { (curl(spec, public_url)) }
            pre { (format!("{output:#}")) }
            h3 { "Errors" }
            table { @for (status, when) in spec.errors() { tr { th { (status) } td { (prose(when)) } } } }
            p.back { a href="#index" { "Back to the index" } }
        }
    }
}

fn fields(title: &str, schema: &Value) -> Markup {
    html! {
        @if schema["properties"].as_object().is_some_and(|all| !all.is_empty()) {
            h3 { (title) }
            table { (rows("", schema)) }
        }
    }
}

fn rows(prefix: &str, schema: &Value) -> Markup {
    let required = |name: &String| {
        schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name))
    };
    html! {
        @for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            tr {
                th { code { (prefix) (name) } }
                td.kind { (field["type"].as_str().unwrap_or("")) @if !required(name) { ", optional" } }
                td { (prose(field["description"].as_str().unwrap_or(""))) }
            }
            (rows(&format!("{prefix}{name}."), field))
            (rows(&format!("{prefix}{name}[]."), &field["items"]))
        }
    }
}

/// Text with code between backticks.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn curl(spec: &Spec, public_url: &str) -> String {
    let (target, body) = spec.request(spec.example().0).unwrap_or_default();
    let mut lines = vec![format!("curl -X {} '{public_url}{target}'", spec.method)];
    if spec.access != Access::Public {
        lines.push(r#"-H "Authorization: Bearer $FAREBOX_API_KEY""#.into());
    }
    lines.extend(body.map(|body| format!("--json '{body}'")));
    lines.join(" \\\n  ")
}
