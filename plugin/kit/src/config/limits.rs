//! `[limits]`.

use std::num::NonZeroUsize;

use farebox_enforce::internal::{DEFAULT_MAX_HELD_BYTES, DEFAULT_MAX_HELD_BYTES_PER_ADDRESS};
use serde::Deserialize;

use super::Millis;

const MIB: usize = 1024 * 1024;

/// What callers may hold at once. `docs/limits.md` describes each limit.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LimitsConfig {
    pub max_connections: NonZeroUsize,
    pub max_connections_per_address: NonZeroUsize,
    pub max_waiting_bytes: NonZeroUsize,
    pub stall_timeout_ms: Millis,
    pub max_held_bytes: NonZeroUsize,
    pub max_held_bytes_per_address: NonZeroUsize,
    pub max_spooled_bytes: NonZeroUsize,
    pub max_spooled_bytes_per_address: NonZeroUsize,
    pub max_calls: NonZeroUsize,
    pub max_calls_per_org: NonZeroUsize,
    pub max_calls_per_listing: NonZeroUsize,
    pub max_calls_per_address: NonZeroUsize,
    pub max_payments_per_network: NonZeroUsize,
    pub max_payments_per_address: NonZeroUsize,
    pub max_browsing: NonZeroUsize,
    pub max_browsing_per_address: NonZeroUsize,
    pub max_kept_bytes: NonZeroUsize,
    pub max_kept_bytes_per_payer: NonZeroUsize,
    pub max_kept_bytes_per_payee: NonZeroUsize,
    pub max_signups_per_hour: NonZeroUsize,
    pub max_signups_per_hour_per_address: NonZeroUsize,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        let at_most = |max| NonZeroUsize::new(max).unwrap_or(NonZeroUsize::MIN);
        Self {
            max_connections: at_most(10_000),
            max_connections_per_address: at_most(2_048),
            max_waiting_bytes: at_most(128 * MIB),
            stall_timeout_ms: Millis(300_000),
            max_held_bytes: at_most(DEFAULT_MAX_HELD_BYTES),
            max_held_bytes_per_address: at_most(DEFAULT_MAX_HELD_BYTES_PER_ADDRESS),
            max_spooled_bytes: at_most(4_000 * MIB),
            max_spooled_bytes_per_address: at_most(1_024 * MIB),
            max_calls: at_most(8_192),
            max_calls_per_org: at_most(4_096),
            max_calls_per_listing: at_most(2_048),
            max_calls_per_address: at_most(1_024),
            max_payments_per_network: at_most(2_048),
            max_payments_per_address: at_most(1_024),
            max_browsing: at_most(512),
            max_browsing_per_address: at_most(128),
            max_kept_bytes: at_most(2_048 * MIB),
            max_kept_bytes_per_payer: at_most(128 * MIB),
            max_kept_bytes_per_payee: at_most(1_024 * MIB),
            max_signups_per_hour: at_most(1_000),
            max_signups_per_hour_per_address: at_most(10),
        }
    }
}
