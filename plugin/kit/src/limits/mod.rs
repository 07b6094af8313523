//! What keeps one caller from spending everyone's share. It is internal to Farebox.
//!
//! Three mechanisms cover every resource:
//!
//! - A [`Quota`] counts what each holder has at once, and refuses more.
//! - Connections that wait on their callers give way. That is in [`crate::server`].
//! - Work that no payment waits for runs in a lane of its own, by [`Caller::browse`].

mod browsing;
mod calls;
pub mod open_files;

use std::{net::IpAddr, num::NonZeroUsize, sync::Arc};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, request::Parts},
};
pub use farebox_enforce::internal::{
    Digests, Limit, Quota, SMALL_BODY_BYTES, Share, Upload, counted,
};
use farebox_enforce::internal::{Memory, one_caller};

pub use self::calls::{Call, hold_until_sent};
use self::{browsing::Lane, calls::Calls};
use crate::{
    ApiError, Config,
    config::{LimitsConfig, Network},
    identity,
    server::read_body,
};

/// The quotas of one process.
pub struct Limits {
    /// As configured, or lower if the process may not open enough files for that.
    pub config: LimitsConfig,
    pub(crate) memory: Memory,
    disk: Arc<Quota>,
    disk_per_address: Arc<Quota>,
    calls: Calls,
    lane: Lane,
    proxies: Vec<Network>,
}

impl Limits {
    pub fn new(config: &Config) -> Self {
        let limits = open_files::fit(&config.limits, open_files::allowed());
        let memory =
            Memory::new(limits.max_held_bytes.get(), limits.max_held_bytes_per_address.get());
        let on_disk =
            |name, max: NonZeroUsize| Quota::new(name, max.get().max(config.max_upload_bytes));
        Self {
            disk: on_disk("limits.max_spooled_bytes", limits.max_spooled_bytes),
            disk_per_address: on_disk(
                "limits.max_spooled_bytes_per_address",
                limits.max_spooled_bytes_per_address,
            ),
            memory: memory.fitting(config.max_body_bytes),
            calls: Calls::new(&limits),
            lane: Lane::new(&limits),
            proxies: config.trusted_proxies.clone(),
            config: limits,
        }
    }

    pub fn is_proxy(&self, address: IpAddr) -> bool {
        self.proxies.iter().any(|proxy| proxy.contains(address))
    }

    /// `client`, if the limits for one address apply to it.
    pub fn address<'a>(&self, client: &'a str) -> Option<&'a str> {
        one_caller(client, &|address| self.is_proxy(address))
    }

    /// Who the edge found behind a request. One that came from another app has no address.
    pub fn caller(self: &Arc<Self>, headers: &HeaderMap) -> Caller {
        let address = self.address(&identity::client(headers, true)).map(Arc::from);
        Caller { limits: self.clone(), address }
    }
}

/// The limits, as they apply to one request.
#[derive(Clone)]
pub struct Caller {
    limits: Arc<Limits>,
    address: Option<Arc<str>>,
}

impl Caller {
    /// The caller of a request that the host has routed to an app.
    pub fn of(head: &Parts) -> Option<Self> {
        head.extensions.get::<Arc<Limits>>().map(|limits| limits.caller(&head.headers))
    }

    /// An empty share of the memory for bodies.
    pub fn memory(&self) -> Share {
        self.limits.memory.share(self.address.as_deref())
    }

    /// An empty share of the disk for uploads.
    pub fn disk(&self) -> Share {
        Share::default()
            .of(&self.limits.disk_per_address, self.address.as_deref())
            .of_all(&self.limits.disk)
    }
}

/// Reads a request's whole body, which counts against its caller's memory while it is in use.
pub async fn hold_body(head: &Parts, body: Body, max_bytes: usize) -> Result<Bytes, ApiError> {
    match Caller::of(head) {
        Some(caller) => {
            let address = caller.address.as_deref().unwrap_or_default();
            Upload::new(body, max_bytes, address)?.hold(caller.memory()).await
        }
        None => read_body(body, max_bytes).await,
    }
}
