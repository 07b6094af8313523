//! Selling a service that already exists: through the gateway, or with `Enforce` inside it.

mod apply;
mod enforce;
mod gateway;
mod recipes;
mod service_api;

use tokio::process::Command;

use crate::harness::*;

/// `farebox apply` on a file with this text, as the owner of `api`'s key.
fn apply(farebox: &Farebox, api: &Api, file: &str) -> Command {
    std::fs::write(farebox.folder.path().join("listings.toml"), file).unwrap();
    let mut command = crate::harness::farebox();
    command.current_dir(&farebox.folder).args(["apply", "listings.toml"]);
    command.env("FAREBOX_URL", &api.base).env("FAREBOX_API_KEY", api.key.as_ref().unwrap());
    command
}
