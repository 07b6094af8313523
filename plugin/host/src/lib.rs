//! The host: it starts the manifest's apps, and serves them behind one edge.
//!
//! The `farebox` binary is a command line around [`Host`]. A program can embed one too.

mod data_dir;
mod edge;
mod host;

pub use self::{
    data_dir::load_config,
    host::{Host, Options},
};
