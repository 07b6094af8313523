//! Each connection and each call to an upstream needs a file, and the system limits those.

use std::num::NonZeroUsize;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::LimitsConfig;

/// For the stores, the listeners and the logs.
const OWN_FILES: usize = 192;
/// For calls to facilitators and nodes, and for connections that are closing.
const SPARE_FILES: usize = 1_024;
/// A table for this many takes 8 MiB.
const MAX_ROOM: usize = 1 << 20;

/// How many files this process may have open.
pub fn allowed() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize)
}

fn needed(limits: &LimitsConfig) -> usize {
    let sockets = limits.max_connections.get().saturating_add(limits.max_calls.get());
    sockets.saturating_add(SPARE_FILES + OWN_FILES)
}

/// Raises this process's limit to what `limits` need, or as near as the system allows.
pub fn raise(limits: &LimitsConfig) {
    let (needed, Rlimit { maximum, .. }) = (needed(limits), getrlimit(Resource::Nofile));
    // Twice that leaves room for several networks that hang at once.
    let wanted = (needed as u64).saturating_mul(2).min(maximum.unwrap_or(u64::MAX));
    if wanted > allowed() as u64 {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    make_room(needed);
    if allowed() < needed {
        tracing::warn!(
            allowed = allowed(),
            needed,
            "too few open files are allowed, so the limits on connections and calls are lowered"
        );
    }
}

/// Grows this process's table of files now. Linux otherwise doubles it in the middle of a rush of
/// connections, and each time no thread can open a socket for tens of milliseconds.
pub fn make_room(files: usize) {
    let last = files.min(allowed()).min(MAX_ROOM).saturating_sub(1);
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), last as i32);
}

/// Lowers the limits on connections and calls, all in proportion, until they fit in `files`.
pub fn fit(limits: &LimitsConfig, files: usize) -> LimitsConfig {
    let mut fitted = limits.clone();
    for max in [
        &mut fitted.max_connections,
        &mut fitted.max_connections_per_address,
        &mut fitted.max_calls,
        &mut fitted.max_calls_per_org,
        &mut fitted.max_calls_per_listing,
        &mut fitted.max_calls_per_address,
    ] {
        *max = scaled(*max, limits, files);
    }
    fitted
}

/// `max`, lowered as [`fit`] lowers the others.
pub fn scaled(max: NonZeroUsize, limits: &LimitsConfig, files: usize) -> NonZeroUsize {
    let (free, wanted) = (files.saturating_sub(OWN_FILES), needed(limits) - OWN_FILES);
    let part = max.get() as u128 * free.min(wanted) as u128 / wanted as u128;
    NonZeroUsize::new(part as usize).unwrap_or(NonZeroUsize::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_lowered_only_as_far_as_the_files_require() {
        let limits = LimitsConfig::default();
        for files in [needed(&limits), usize::MAX] {
            assert_eq!(fit(&limits, files), limits);
        }
        for files in [256, 1_024, 4_096] {
            let fitted = fit(&limits, files);
            let sockets = fitted.max_connections.get() + fitted.max_calls.get();
            assert!(((files - OWN_FILES) * 9 / 10..files - OWN_FILES).contains(&sockets));
            assert!(fitted.max_calls_per_org < fitted.max_calls);
        }
    }
}
