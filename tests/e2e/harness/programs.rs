use std::path::{Path, PathBuf};

use tokio::process::Command;

/// The binary, with none of the developer's own settings.
pub fn farebox() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_farebox"));
    command.env_clear().kill_on_drop(true);
    command
}

/// One of the host crate's examples.
pub fn example(name: &str) -> Command {
    Command::new(made_by_run(
        Path::new(env!("CARGO_BIN_EXE_farebox")).with_file_name("examples").join(name),
    ))
}

/// A path from the root of the repository.
pub fn in_repo(path: &str) -> PathBuf {
    made_by_run(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path))
}

/// A script in `tests/clients`, under its interpreter.
pub fn script(name: &str) -> Command {
    let python = in_repo("tests/clients/.venv/bin/python");
    let mut command = Command::new(if name.ends_with(".py") { python } else { "node".into() });
    command
        .arg(name)
        .current_dir(in_repo("tests/clients"))
        .env("NO_PROXY", "127.0.0.1")
        .kill_on_drop(true);
    command
}

/// A publisher's MCP server, on the official Python SDK.
pub async fn weather_server() -> super::Process {
    super::Process::start(&mut script("mcp_server.py")).await.unwrap()
}

fn made_by_run(path: PathBuf) -> PathBuf {
    assert!(path.exists(), "{} is missing; tests/run makes it", path.display());
    path
}

/// Runs a command that must succeed, and returns its output.
pub async fn succeeds(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let (out, errors) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{out}{errors}");
    out.into_owned()
}

/// Runs a command that must exit with `code`, and returns what it complained of.
pub async fn exits(code: i32, command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{errors}");
    errors
}

/// Has a stock client buy `url`, and returns what it got. On a chain it has its default settings.
pub async fn stock_client(name: &str, buyer: &super::Org, url: &str) -> serde_json::Value {
    buys(&mut script(name), buyer, url).await
}

/// The same, for a client that has been given more settings.
pub async fn buys(client: &mut Command, buyer: &super::Org, url: &str) -> serde_json::Value {
    client.env("URL", url).env("PRIVATE_KEY", buyer.secret.to_string());
    if let Some(key) = &buyer.api.key {
        let asset = super::text(&buyer.api.get("/v1/ledger/asset").await.ok()["asset"]);
        client.env("API_KEY", key).env("ASSET", asset);
    }
    succeeds(client).await.parse().unwrap()
}
