//! What `marketplace` and `tools` share: a client for publishers' MCP servers, and the checks on a
//! tool's schema and arguments. It calls the kit, and no app.

mod client;
pub mod schema;
pub mod slash;
mod transport;
mod work;

pub use self::client::{Client, MAX_RESULT_BYTES};

/// The name of the built-in tool that describes the others.
pub const DESCRIBE: &str = "describe";
