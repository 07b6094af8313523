//! The host: it starts the manifest's apps, in this process or one process each, and serves them
//! behind one edge.
//!
//! The `farebox` binary is a command line around [`Host`]. A program can embed one too.

#![warn(missing_docs)]

mod caller;
mod data_dir;
mod door;
mod edge;
mod host;
mod listeners;
mod mount;
mod openapi;
mod peer;
mod processes;
mod reference;
mod sites;
mod status;
mod stores;
mod telemetry;
mod upgrade;

use std::sync::LazyLock;

use farebox_kit::operation::{self, Operations, Spec};

pub use self::{
    host::{Host, Options},
    openapi::openapi,
    processes::run_plugin,
    stores::Stores,
};

/// Where `farebox serve` listens by default.
pub const DEFAULT_URL: &str = "http://127.0.0.1:8402";

/// Every operation: the apps' and the host's own.
pub fn operations() -> Vec<Spec> {
    ALL.all().to_vec()
}

/// Built once, since each app and each page of the reference needs them.
static ALL: LazyLock<Operations> = LazyLock::new(|| {
    let apps = farebox_manifest::APPS.iter().flat_map(|row| row.app.operations());
    Operations::new(apps.chain(operation::specs(status::operations())).collect())
});
