//! Places for calls to upstreams, so that a publisher who hangs holds up nobody else.

use std::{pin::pin, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::{Caller, Quota, Share};
use crate::{ApiError, config::LimitsConfig};

/// A payment that takes longer gives up its listing's place, so that a slow network cannot keep
/// the buyers on other networks out.
const RESERVE_FOR: Duration = Duration::from_millis(500);

pub(super) struct Calls {
    all: Arc<Quota>,
    per_org: Arc<Quota>,
    per_listing: Arc<Quota>,
    per_address: Arc<Quota>,
}

impl Calls {
    pub fn new(limits: &LimitsConfig) -> Self {
        Self {
            all: Quota::new("limits.max_calls", limits.max_calls.get()),
            per_org: Quota::new("limits.max_calls_per_org", limits.max_calls_per_org.get()),
            per_listing: Quota::new(
                "limits.max_calls_per_listing",
                limits.max_calls_per_listing.get(),
            ),
            per_address: Quota::new(
                "limits.max_calls_per_address",
                limits.max_calls_per_address.get(),
            ),
        }
    }
}

/// A call to an upstream that a request may come to make.
pub struct Call {
    /// It stays empty, and names the quotas.
    quotas: Share,
    reserved: Mutex<Option<Share>>,
}

impl Caller {
    /// A call to `listing`, which `org` publishes.
    pub fn call(&self, org: &str, listing: &str) -> Call {
        let Calls { all, per_org, per_listing, per_address } = &self.limits.calls;
        let quotas = Share::default()
            .of(per_listing, Some(listing))
            .of(per_address, self.address.as_deref())
            .of(per_org, Some(org))
            .of_all(all);
        Call { quotas, reserved: Mutex::default() }
    }
}

impl Call {
    /// Runs a sale with a place reserved for its call. Without a free place it charges nothing.
    pub async fn reserve_for<T>(&self, sale: impl Future<Output = T>) -> Result<T, ApiError> {
        *self.reserved.lock() = Some(self.quotas.another().take(1)?);
        let release = scopeguard::guard((), |()| drop(self.reserved.lock().take()));
        let mut sale = pin!(sale);
        if let Ok(sold) = tokio::time::timeout(RESERVE_FOR, &mut sale).await {
            return Ok(sold);
        }
        drop(release);
        Ok(sale.await)
    }

    /// The place to hold while the call lasts. One that `is_paid` for is never refused.
    pub fn begin(&self, is_paid: bool) -> Result<Share, ApiError> {
        match self.reserved.lock().take() {
            Some(place) => Ok(place),
            None if is_paid => Ok(self.quotas.another().take_regardless(1)),
            None => self.quotas.another().take(1),
        }
    }
}

/// Keeps `share` until the server is done with an answer's body.
pub fn hold_until_sent(share: Share, response: Response) -> Response {
    let holding = move |error| {
        let _held = &share;
        error
    };
    response.map(|body| Body::new(body.map_err(holding)))
}
