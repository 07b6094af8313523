//! What an app is written against: [`App`], [`Principal`], [`Enforce`], [`Settle`], operations and
//! store plumbing.
//!
//! The kit calls the plane and the wire crates, and no app.

mod app;
pub mod clock;
pub mod config;
pub mod cors;
pub mod db;
mod error;
pub mod finish;
pub mod identity;
pub mod ids;
pub mod operation;
pub mod outbound;
pub mod page;
mod replica;
pub mod secret_file;
pub mod server;
pub mod settle;
pub mod text;
pub mod tls;

pub use farebox_plane::Principal;

pub use self::{
    app::{App, Context, Direct, Provides, StartError, Started},
    clock::Clock,
    config::Config,
    error::{ApiError, ErrorBody, OVERLOADED},
    settle::{Enforce, Paid, Settle},
};
