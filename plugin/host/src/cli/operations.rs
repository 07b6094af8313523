//! Derives `farebox <app> <noun> <verb>` from each operation's definition.

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use farebox_kit::operation::{Field, Kind, Place, Spec};
use reqwest::RequestBuilder;
use serde_json::{Map, Value};

use super::{
    client::{Client, Connection},
    exit::Failure,
    table,
};

pub fn add_commands(root: Command) -> Command {
    farebox::operations().into_iter().fold(root, |root, spec| {
        let words: Vec<_> = spec.command.split(' ').collect();
        nest(root, &words, &spec)
    })
}

fn nest(parent: Command, words: &[&'static str], spec: &Spec) -> Command {
    let Some((word, rest)) = words.split_first() else { return leaf(parent, spec) };
    let parent = match parent.find_subcommand(word) {
        Some(_) => parent,
        None => parent.subcommand(Command::new(word)),
    };
    parent.mut_subcommand(word, |child| {
        let child = nest(child, rest, spec);
        let below: Vec<_> = child.get_subcommands().map(Command::get_name).collect();
        let about = below.join(", ");
        if rest.is_empty() {
            child
        } else {
            child.about(about).subcommand_required(true).arg_required_else_help(true)
        }
    })
}

fn leaf(command: Command, spec: &Spec) -> Command {
    let json = Arg::new("json")
        .long("json")
        .action(ArgAction::SetTrue)
        .help("Print JSON instead of a table");
    Connection::augment_args(command.args(spec.fields().iter().map(argument)).arg(json))
        .about(spec.summary)
        .long_about(None)
}

fn argument(field: &Field) -> Arg {
    let flag: String = field
        .name
        .chars()
        .flat_map(|c| c.is_uppercase().then_some('-').into_iter().chain(c.to_lowercase()))
        .collect();
    let help = field.description().trim_end_matches('.').to_owned();
    let argument = Arg::new(field.name.clone())
        .required(field.required)
        .help(help)
        .value_name(flag.to_uppercase());
    match (field.place, field.kind) {
        (Place::Path, _) => argument,
        (_, Kind::List) => argument.long(flag).action(ArgAction::Append).value_delimiter(','),
        (_, Kind::Object) => {
            argument.long(flag).action(ArgAction::Append).value_name("KEY=VALUE|JSON|@FILE")
        }
        (_, Kind::Boolean) => {
            argument.long(flag).num_args(0..=1).default_missing_value("true").value_name("BOOL")
        }
        _ => argument.long(flag).allow_negative_numbers(true),
    }
}

/// The operation that the command line names, if any, and its arguments.
pub fn chosen(mut matches: &ArgMatches) -> Option<(Spec, &ArgMatches)> {
    let mut words = Vec::new();
    while let Some((word, below)) = matches.subcommand() {
        words.push(word);
        matches = below;
    }
    Some((farebox::operations().into_iter().find(|spec| spec.command == words.join(" "))?, matches))
}

pub async fn run(client: &Client, spec: &Spec, arguments: &ArgMatches) -> Result<()> {
    if spec.own_org_only && arguments.contains_id("as_org") {
        let message = "--as-org: only an org's own key reads its receipts; \
                       to look one up as the admin, use `farebox x402 timelines find`";
        return Err(Failure::new(400, message).into());
    }
    let mut input = Map::new();
    for field in spec.fields() {
        if let Some(typed) = arguments.get_many::<String>(&field.name) {
            let typed: Vec<&str> = typed.map(|text| text.trim()).collect();
            input.insert(field.name.clone(), value(&field, &typed)?);
        }
    }
    let (target, body) =
        spec.request(input).map_err(|error| Failure::new(400, error.to_string()))?;
    let request = client.request(spec.method.clone(), &target);
    let answer = client.send(body.iter().fold(request, RequestBuilder::json)).await?;
    table::print(&answer, spec.columns, arguments.get_flag("json"))
}

fn value(field: &Field, typed: &[&str]) -> Result<Value, Failure> {
    let given = typed.iter().copied().filter(|text| !text.is_empty());
    match field.kind {
        Kind::List => Ok(given.collect()),
        Kind::Object if typed.iter().any(|text| text.starts_with(['{', '[', '@'])) => {
            document(&typed.concat())
                .map_err(|error| Failure::new(400, format!("{}: {error:#}", field.name)))
        }
        Kind::Object => given
            .map(|pair| {
                pair.split_once('=')
                    .ok_or_else(|| Failure::new(400, format!("{}: write KEY=VALUE", field.name)))
            })
            .collect(),
        _ => Ok(field.value_of(&typed.concat())),
    }
}

/// JSON, typed or in `@FILE`.
fn document(typed: &str) -> Result<Value> {
    let text = match typed.strip_prefix('@') {
        Some(file) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?
        }
        None => typed.to_owned(),
    };
    farebox_wire::json::parse_document(text.trim_start_matches('\u{feff}').as_bytes())
        .context("not valid JSON")
}
