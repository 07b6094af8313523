//! Prints an answer as a table, or as JSON.

use std::io::{Write, stdout};

use anyhow::Result;
use serde_json::Value;
use tabwriter::TabWriter;

pub fn print(answer: &Value, columns: &[&str], as_json: bool) -> Result<()> {
    if as_json {
        return Ok(writeln!(stdout(), "{answer:#}")?);
    }
    let mut out = TabWriter::new(stdout());
    let members = || answer.as_object().into_iter().flatten();
    match members().next() {
        // A page starts with its items.
        Some((name, Value::Array(items))) if items.is_empty() => writeln!(out, "no {name}")?,
        Some((_, Value::Array(items))) => rows(&mut out, items, columns)?,
        Some((name, _)) if name == "opening" => {
            rows(&mut out, answer["entries"].as_array().map_or(&[], Vec::as_slice), columns)?;
            writeln!(
                out,
                "Opening {}, closing {}",
                cell(&answer["opening"]),
                cell(&answer["closing"])
            )?;
        }
        _ => members().try_for_each(|(name, value)| writeln!(out, "{name}\t{}", cell(value)))?,
    }
    out.flush()?;
    if let Some(next) =
        answer.get("next").or(answer["pagination"].get("cursor")).filter(|next| !next.is_null())
    {
        eprintln!("For more, add --cursor {}", cell(next));
    }
    let [limit, offset, total] =
        ["limit", "offset", "total"].map(|name| answer["pagination"][name].as_u64().unwrap_or(0));
    if offset + limit < total {
        eprintln!("For more, add --offset {}", offset + limit);
    }
    if let (Some(_), Some(url)) = (answer.get("skipped"), answer.get("url")) {
        eprintln!("MCP clients connect to {}", cell(url));
    }
    for skipped in answer["skipped"].as_array().into_iter().flatten() {
        eprintln!("Skipped: {}", cell(skipped));
    }
    Ok(())
}

fn rows(out: &mut impl Write, items: &[Value], columns: &[&str]) -> Result<()> {
    let mut names = columns.to_vec();
    for name in items
        .iter()
        .filter(|_| columns.is_empty())
        .filter_map(Value::as_object)
        .flat_map(|item| item.keys())
    {
        if !names.contains(&name.as_str()) {
            names.push(name);
        }
    }
    // A column is a field, or a dotted path to one.
    let headings: Vec<_> = names.iter().filter_map(|name| name.rsplit('.').next()).collect();
    writeln!(out, "{}", headings.join("\t"))?;
    for item in items {
        let cells = names.iter().map(|name| cell(name.split('.').fold(item, |at, part| &at[part])));
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("\t"))?;
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Object(members) => members
            .iter()
            .map(|(name, value)| format!("{}={}", printable(name), cell(value)))
            .collect::<Vec<_>>()
            .join(" "),
        other => other.to_string(),
    };
    if text.is_empty() { "-".into() } else { text }
}

/// Keeps other people's text from steering the terminal or breaking a table.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
