//! The host: it starts the manifest's apps, in this process or one process each, and serves them
//! behind one edge.
//!
//! The `farebox` binary is a command line around [`Host`]. A program can embed one too.

mod data_dir;
mod door;
mod edge;
mod host;
mod mount;
mod processes;
mod status;

use farebox_kit::operation::{self, Spec};

pub use self::{
    host::{Host, Options},
    processes::run_plugin,
};

/// Every operation: the apps' and the host's own.
pub fn operations() -> Vec<Spec> {
    let apps = farebox_manifest::APPS.iter().flat_map(|row| row.app.operations());
    apps.chain(operation::specs(status::operations())).collect()
}
