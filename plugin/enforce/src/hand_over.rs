//! Hands a paid answer to the server, and reports the delivery once its body has ended.
//!
//! With a process for each app, only the host sees an answer reach the buyer. The app then writes
//! its lease into a header, and the host takes it over.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue},
    response::Response,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_plane::{rail::Receipt, trace};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use prost::Message;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::{
    Lease, Settle, error,
    lease::RETRY_EVERY,
    probe::{self, Ending, Probe, Watcher},
};

/// No upstream can set this: the gateway drops all such headers from its answers.
const LEASE: HeaderName = HeaderName::from_static("x-farebox-lease");
/// How long [`HandOver::taken`] waits for a buyer who will not take the answer.
const TAKE_LIMIT: Duration = Duration::from_millis(250);
/// An answer that stays open and silent through this many more leases counts as delivered.
const MAX_RENEWALS: usize = 15;

/// Links an answer to the task that reports its delivery.
#[derive(Clone, Default)]
pub struct HandOver(Arc<Link>);

#[derive(Default)]
struct Link {
    taken: CancellationToken,
    /// Left by [`Lease::hand_over`] for the answer to pick up.
    duty: Mutex<Option<Duty>>,
    is_head_sent: bool,
}

/// What an answer carries so that its delivery gets reported.
pub(crate) struct Duty {
    probe: Probe,
    for_host: Option<HeaderValue>,
}

impl HandOver {
    /// For the last part of an answer whose head has been sent, and so cannot carry a lease.
    #[doc(hidden)]
    pub fn after_head() -> Self {
        Self(Link { is_head_sent: true, ..Link::default() }.into())
    }

    /// Call it on the answer, as the last step before the server gets it.
    pub fn watch(&self, response: Response) -> Response {
        if let Some(duty) = self.0.duty.lock().take() {
            return duty.attach(response);
        }
        // The guard goes when the body does.
        let untaken = self.0.taken.clone().drop_guard();
        let guarded = move |error| {
            let _held = &untaken;
            error
        };
        response.map(|body| Body::new(body.map_err(guarded)))
    }

    /// Waits until the server has written the watched answer, or discarded it.
    pub async fn taken(&self) {
        let _ = timeout(TAKE_LIMIT, self.0.taken.cancelled()).await;
    }
}

impl Duty {
    pub(crate) fn attach(self, mut response: Response) -> Response {
        response.headers_mut().extend(self.for_host.map(|lease| (LEASE, lease)));
        self.probe.watch(response)
    }
}

impl Lease {
    /// Calls `send`, and reports the delivery of the answer that `link` then watches: delivered if
    /// its body ends or the buyer hangs up, and failed if it breaks off.
    pub async fn hand_over(mut self, link: HandOver, send: impl FnOnce()) {
        self.settle.is_child &= !link.0.is_head_sent;
        let leave = move |duty| {
            *link.0.duty.lock() = Some(duty);
            send();
        };
        self.see_out(leave).await;
    }

    /// The same, for a caller that has the answer in hand.
    pub(crate) async fn see_out(mut self, send: impl FnOnce(Duty)) {
        let (probe, mut watcher) = probe::pair();
        if !self.settle.is_child {
            send(Duty { probe, for_host: None });
            let ending = self.await_ending(watcher).await;
            return self.conclude(ending).await;
        }
        send(Duty { probe, for_host: self.for_host() });
        match watcher.ending().await {
            Ending::Over { was_read: true } => {}
            // The host may never have seen the head.
            ending => self.conclude(ending).await,
        }
    }

    /// Waits for a body to end, for as long as the lease lasts. A body that is silent by then may
    /// yet break, so the lease is renewed until its next frame.
    pub(crate) async fn await_ending(&mut self, mut watcher: Watcher) -> Ending {
        let mut renewals = 0;
        loop {
            if let Ok(ending) = timeout_at(self.ends, watcher.ending()).await {
                return ending;
            }
            if renewals == MAX_RENEWALS || !watcher.await_next_frame() {
                return Ending::Flowing;
            }
            match self.renew().await.map(|reply| reply.lease_ms > 0) {
                Ok(true) => renewals += 1,
                Ok(false) => return watcher.ending().await,
                Err(_) => self.ends = Instant::now() + RETRY_EVERY,
            }
        }
    }

    pub(crate) async fn conclude(&self, ending: Ending) {
        match ending {
            Ending::Over { .. } | Ending::Flowing => self.delivered(None).await,
            Ending::Broken(_held) => drop(self.report_failure(error::BROKE_OFF).await),
        }
    }

    fn for_host(&self) -> Option<HeaderValue> {
        let left = self.ends.saturating_duration_since(Instant::now());
        let Receipt { settlement_id, attempt, .. } = self.receipt();
        let ticket = Ticket {
            settlement_id: settlement_id.clone(),
            attempt: *attempt,
            left_ms: left.as_millis() as u64,
            is_redirect: self.redirect.is_some(),
        };
        STANDARD.encode(ticket.encode_to_vec()).try_into().ok()
    }
}

/// A lease on its way from an app's process to the host.
#[derive(Message)]
struct Ticket {
    #[prost(string, tag = "1")]
    settlement_id: String,
    #[prost(uint32, tag = "2")]
    attempt: u32,
    #[prost(uint64, tag = "3")]
    left_ms: u64,
    #[prost(bool, tag = "4")]
    is_redirect: bool,
}

impl Settle {
    /// In the host: takes over the lease that came with a child's answer, if any did.
    #[doc(hidden)]
    pub fn take_over(&self, mut response: Response) -> Response {
        let header = response.headers_mut().remove(LEASE);
        let ticket = header.and_then(|text| Ticket::decode(&*STANDARD.decode(text).ok()?).ok());
        let Some(Ticket { settlement_id, attempt, left_ms, is_redirect }) = ticket else {
            return response;
        };
        let receipt = Receipt { settlement_id, attempt, lease_ms: left_ms, ..Receipt::default() };
        let mut lease = Lease::new(self, receipt, Instant::now(), None);
        // The rail has its target already.
        lease.redirect = is_redirect.then(Box::default);
        let (probe, watcher) = probe::pair();
        self.tasks.spawn(trace::step("deliver", async move {
            let ending = lease.await_ending(watcher).await;
            lease.conclude(ending).await;
        }));
        probe.watch(response)
    }
}
