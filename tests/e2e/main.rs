//! The end-to-end suite: the real binary, real signatures and a real upstream, on loopback.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod accounts;
mod cli;
mod crashes;
mod enforce;
mod gateway;
mod harness;
mod idempotency;
mod listings;
mod once;
mod receipts;
mod stock_clients;
mod wire;
