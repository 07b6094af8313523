//! What keeps a flood of payments, good or bad, from slowing everyone down. The limits act before
//! any claim.

use std::sync::Arc;

use farebox_kit::{
    Context,
    limits::{self, Limit, Quota, Share, open_files},
    rate::RateMeter,
};

use crate::{backend::Backend, claim::error::FlowError};

/// A client may send this long a run of bad payments at once.
const BURST_MS: i64 = 5_000;

pub struct Limits {
    shared: Arc<limits::Limits>,
    /// For local backends, and for those whose payments each need a socket.
    local: Places,
    remote: Places,
    bad: RateMeter,
    bad_per_second: Limit,
}

/// The payments that are being worked on, on each network.
struct Places {
    per_network: Arc<Quota>,
    per_address: Arc<Quota>,
}

impl Limits {
    pub fn new(context: &Context) -> Self {
        let config = &context.config.limits;
        let places = |files| {
            let quota = |name, max| Quota::new(name, open_files::scaled(max, config, files).get());
            Places {
                per_network: quota(
                    "limits.max_payments_per_network",
                    config.max_payments_per_network,
                ),
                per_address: quota(
                    "limits.max_payments_per_address",
                    config.max_payments_per_address,
                ),
            }
        };
        let max = context.config.x402.bad_payments_per_second.get().into();
        Self {
            shared: context.limits.clone(),
            local: places(usize::MAX),
            remote: places(open_files::allowed()),
            bad: RateMeter::default(),
            bad_per_second: Limit { name: "x402.bad_payments_per_second", max },
        }
    }

    /// Refuses a client's payment unread, if it has gone on sending bad ones after being told to stop.
    /// Below that level its payments are still checked, so that a good one passes soon after a flood.
    pub fn check_client(&self, client: &str, now_ms: i64) -> Result<(), FlowError> {
        let flooding = !client.is_empty() && self.bad.add(client, 0, now_ms) > 2 * BURST_MS;
        if flooding { Err(self.too_many()) } else { Ok(()) }
    }

    /// A place among the payments that `backend` is working on. Those that name none share theirs.
    pub fn take_place(
        &self,
        backend: Option<&dyn Backend>,
        client: &str,
    ) -> Result<Share, FlowError> {
        let is_local = backend.is_none_or(|backend| backend.abilities().is_local);
        let places = if is_local { &self.local } else { &self.remote };
        let network = backend.map(Backend::network);
        let address = self.shared.address(client).map(|address| (address, network));
        let place = Share::default()
            .of(&places.per_address, address)
            .of(&places.per_network, Some(network));
        Ok(place.take(1)?)
    }

    /// Counts a bad payment, and refuses a client who has sent too many.
    pub fn count_bad(&self, client: &str, now_ms: i64) -> Result<(), FlowError> {
        let cost_ms = 1000 / self.bad_per_second.max as i64;
        let flooding = !client.is_empty() && self.bad.add(client, cost_ms, now_ms) >= BURST_MS;
        if flooding { Err(self.too_many()) } else { Ok(()) }
    }

    fn too_many(&self) -> FlowError {
        self.bad_per_second.report();
        let message = "too many payments from here were refused; slow down";
        FlowError::refused(429, "too_many_bad_payments", message).retry_after(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_payments_are_refused_and_then_unread_and_soon_forgotten() {
        let (folder, config, url, run) = Default::default();
        let limits = Limits::new(&Context::new(folder, config, url, run));
        assert_eq!((0..1001).filter(|_| limits.count_bad("a", 1).is_ok()).count(), 500);
        assert!(limits.check_client("a", 1).is_err() && limits.check_client("a", 20).is_ok());
        assert!(limits.count_bad("a", 5_020).is_ok());
    }
}
