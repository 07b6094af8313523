//! What `marketplace` and `tools` share: a client for publishers' MCP servers, and the checks on a
//! tool's schema and arguments. It calls the kit, and no app. It is internal to Farebox.

mod arguments;
mod client;
mod memory;
mod pattern;
mod progress;
pub mod schema;
pub mod slash;
mod transport;
mod work;

pub use self::{
    arguments::Schemas,
    client::{Client, MAX_RESULT_BYTES},
    memory::CallMemory,
    progress::Progress,
};

/// The name of the built-in tool that describes the others.
pub const DESCRIBE: &str = "describe";
