//! The end-to-end suite: the real binary, real signatures and a real upstream, on loopback.
//!
//! `tests/run` runs it three times: in one process, with `FAREBOX_TEST_PROCESSES=1`, and on the
//! server that `FAREBOX_TEST_POSTGRES` names.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod accounts;
mod buyers;
mod chain;
mod cli;
mod console;
mod contract;
mod crashes;
mod delivery;
mod discovery;
mod enforce;
mod existing;
mod faults;
mod gateway;
mod harness;
mod idempotency;
mod limits;
mod listings;
mod manual;
mod maximums;
mod mcp;
mod metering;
mod office;
mod once;
mod openapi;
mod operations;
mod paid_tools;
mod passes;
mod plane;
mod processes;
mod receipts;
mod redirects;
mod verify;
mod wire;
