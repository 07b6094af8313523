//! Exit codes, for scripts.

use std::{io, process::ExitCode};

pub const HELP: &str = "Exit codes: 0 done, 1 failed, 2 bad input, 3 bad or missing API key, 4 not found, \
                        5 payment refused, 6 conflict, 7 unavailable (try again).";

/// A failure that an HTTP status describes.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub status: u16,
    pub message: String,
}

impl Failure {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` has had enough.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("farebox: {error:#}");
    ExitCode::from(match error.downcast_ref::<Failure>().map(|failure| failure.status) {
        Some(400 | 413 | 414) => 2,
        Some(401 | 403) => 3,
        Some(404) => 4,
        Some(402) => 5,
        Some(409) => 6,
        Some(429 | 502..=504) => 7,
        _ => 1,
    })
}
