//! Asks the rail about a request.

use std::{net::IpAddr, ops::ControlFlow, sync::Arc, time::Duration};

use axum::response::{IntoResponse, Response};
use farebox_plane::{
    Rail, Unavailable,
    rail::{
        Bill, Caller, Challenge, CompleteRequest, Dialect, Outcome, Refusal, Replay, SettleRequest,
        Stage, Unheard,
    },
};
use farebox_wire::headers::CRAWLER_PAYMENT;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    ApiError, Lease, Purchase,
    body::DEFAULT_MAX_BODY_BYTES,
    memory::{DEFAULT_MAX_HELD_BYTES, DEFAULT_MAX_HELD_BYTES_PER_ADDRESS, Memory},
};

/// The first calls of an outage are the ones that can hold a lease. Any other ends by itself.
const MAX_RELEASES: usize = 1024;
const RELEASE_EVERY: Duration = Duration::from_millis(100);
const RELEASE_FOR: Duration = Duration::from_secs(60);

/// What the rail says about a request.
#[non_exhaustive]
pub enum Admission {
    /// The listing costs nothing, so serve.
    Free,
    /// Run the handler once, call [`Lease::collect`] if it succeeds, and then end the lease.
    Paid(Lease),
    /// It was served before, under the same idempotency key. Send that answer again.
    Replay(Replay),
    /// Answer 402 with these terms.
    Challenge(Challenge),
    /// Do not serve.
    Refused(Refusal),
}

/// Takes payment for a request, serves it once and reports the delivery.
#[derive(Clone)]
pub struct Settle {
    pub(crate) rail: Arc<dyn Rail>,
    pub(crate) public_url: Arc<str>,
    pub(crate) host_run: Arc<str>,
    pub(crate) token_header: Arc<str>,
    pub(crate) max_body_bytes: usize,
    pub(crate) passes_authorization: bool,
    pub(crate) memory: Memory,
    pub(crate) is_proxy: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    pub(crate) tasks: TaskTracker,
    releases: Arc<Semaphore>,
    pub(crate) is_child: bool,
}

/// What the host knows of one of its apps.
#[doc(hidden)]
pub struct Hosting {
    pub rail: Arc<dyn Rail>,
    pub public_url: String,
    pub host_run: String,
    pub token_header: String,
    pub max_body_bytes: usize,
    pub memory: Memory,
    pub is_proxy: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    pub tasks: TaskTracker,
    pub is_child: bool,
}

fn random() -> Result<u64, Unavailable> {
    getrandom::u64().map_err(|error| Unavailable::new("x402", error))
}

impl Settle {
    /// For a service of your own, which buyers reach at the origin `public_url`.
    pub fn new(rail: Arc<dyn Rail>, public_url: &str) -> Self {
        Self {
            rail,
            public_url: public_url.trim_end_matches('/').into(),
            host_run: "".into(),
            token_header: CRAWLER_PAYMENT.into(),
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            passes_authorization: false,
            memory: Memory::new(DEFAULT_MAX_HELD_BYTES, DEFAULT_MAX_HELD_BYTES_PER_ADDRESS),
            is_proxy: Arc::new(|_| false),
            tasks: TaskTracker::new(),
            releases: Arc::new(Semaphore::new(MAX_RELEASES)),
            is_child: false,
        }
    }

    /// For an app inside the host, which passes its `&Context`.
    pub fn for_app(context: impl Into<Hosting>) -> Self {
        let host: Hosting = context.into();
        Self {
            host_run: host.host_run.into(),
            token_header: host.token_header.into(),
            max_body_bytes: host.max_body_bytes,
            // The edge has taken out any key.
            passes_authorization: true,
            memory: host.memory,
            is_proxy: host.is_proxy,
            tasks: host.tasks,
            is_child: host.is_child,
            ..Self::new(host.rail, &host.public_url)
        }
    }

    /// Says which addresses are your own proxies. Bad payments and held bodies are limited for each
    /// buyer's address, which is then read from their `X-Forwarded-For`.
    ///
    /// Serve with `into_make_service_with_connect_info::<SocketAddr>()`, or no address is known and
    /// no limit applies.
    pub fn trusted_proxies(
        self,
        is_proxy: impl Fn(IpAddr) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { is_proxy: Arc::new(is_proxy), ..self }
    }

    /// Leaves `Authorization` to your own login. A buyer's Farebox key then comes in `Farebox-Key`.
    pub fn pass_authorization(self) -> Self {
        Self { passes_authorization: true, ..self }
    }

    /// Changes the limit on request bodies from 8 MiB.
    pub fn max_body_bytes(self, max_body_bytes: usize) -> Self {
        Self { max_body_bytes, memory: self.memory.fitting(max_body_bytes), ..self }
    }

    /// Changes how much memory bodies may take at once, from 384 MiB in all and 128 MiB for one
    /// address. Past that, a large request gets 503 before it is charged.
    pub fn max_held_bytes(self, in_all: usize, per_address: usize) -> Self {
        Self { memory: Memory::new(in_all, per_address).fitting(self.max_body_bytes), ..self }
    }

    /// Waits until every delivery has been reported. Call it before your service exits.
    pub async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Asks the rail, in no particular transport's terms. An error means: do not serve.
    ///
    /// A request with no payment can be paid all the same, by an API key that has `autoPay`.
    pub async fn admit(
        &self,
        caller: Caller,
        request: SettleRequest,
    ) -> Result<Admission, Unavailable> {
        match self.find_payment(caller, request).await? {
            ControlFlow::Continue(paying) => self.admit_as_given(paying.0, paying.1).await,
            ControlFlow::Break(admission) => Ok(admission),
        }
    }

    /// Goes on with a call that has a payment, or that its key will pay. It answers any other.
    #[doc(hidden)]
    pub async fn find_payment(
        &self,
        caller: Caller,
        request: SettleRequest,
    ) -> Result<ControlFlow<Admission, Box<(Caller, SettleRequest)>>, Unavailable> {
        if request.payment.is_some() {
            return Ok(ControlFlow::Continue((caller, request).into()));
        }
        let has_key = !matches!(caller, Caller::Anonymous);
        let again = has_key.then(|| Box::new((caller.clone(), request.clone())));
        match (self.admit_as_given(caller, request).await?, again) {
            (Admission::Challenge(Challenge { key_pays: true, .. }), Some(mut call)) => {
                let nonce = format!("{:016x}{:016x}", random()?, random()?);
                (call.1.payment, call.1.dialect) = (Some(nonce), Dialect::Key.into());
                Ok(ControlFlow::Continue(call))
            }
            (admission, _) => Ok(ControlFlow::Break(admission)),
        }
    }

    pub(crate) async fn admit_as_given(
        &self,
        caller: Caller,
        request: SettleRequest,
    ) -> Result<Admission, Unavailable> {
        let call_id = match request.payment {
            Some(_) => random()? as i64,
            None => 0,
        };
        let (host_run, stage) = (self.host_run.to_string(), Stage::MayCollect.into());
        self.ask(caller, SettleRequest { will_complete: true, host_run, call_id, stage, ..request })
            .await
    }

    /// Asks the rail to collect `bill` for the payee of `listing`. The error is the answer to send.
    /// A bill with no account is its signer's, so only x402, which has one, can pay it.
    pub async fn admit_bill(
        &self,
        listing: &str,
        bill: Bill,
        purchase: &Purchase,
    ) -> Result<Admission, Box<Response>> {
        let described = self.describe(listing, purchase.head(), purchase.digests());
        let (caller, mut request) = described.map_err(IntoResponse::into_response)?;
        if bill.account.is_empty() {
            request.http = None;
            request.payment.take_if(|_| request.dialect != i32::from(Dialect::X402));
            request.set_dialect(Dialect::X402);
        }
        let admission = self.admit(caller, SettleRequest { bill: Some(bill), ..request }).await;
        admission.map_err(|outage| ApiError::from(outage).into_response().into())
    }

    pub(crate) async fn ask(
        &self,
        caller: Caller,
        request: SettleRequest,
    ) -> Result<Admission, Unavailable> {
        let call = request.payment.is_some().then(|| Box::new((caller.clone(), request.clone())));
        let asked = Instant::now();
        let outcome = self.rail.settle(caller, request).await;
        let unknown = match &outcome {
            Ok(Outcome::Refusal(refusal)) => refusal.reason == "unavailable",
            other => other.is_err(),
        };
        if let Some((_, request)) = call.as_deref().filter(|_| unknown) {
            self.release(Unheard {
                payment: request.payment.clone().unwrap_or_default(),
                call_id: request.call_id,
                dialect: request.dialect,
                payment_header: request.payment_header.clone(),
            });
        }
        Ok(match outcome? {
            Outcome::Free(_) => Admission::Free,
            Outcome::Receipt(receipt) => Admission::Paid(Lease::new(self, receipt, asked, call)),
            Outcome::Replay(replay) => Admission::Replay(replay),
            Outcome::Challenge(challenge) => Admission::Challenge(challenge),
            Outcome::Refusal(refusal) => Admission::Refused(refusal),
        })
    }

    /// Tells the rail that nobody holds the lease that a failed call may have taken. Until it
    /// knows, it would charge the buyer's next payment as a second sale.
    fn release(&self, unheard: Unheard) {
        let Ok(place) = self.releases.clone().try_acquire_owned() else { return };
        let report = CompleteRequest { unheard: Some(unheard), ..CompleteRequest::default() };
        let rail = self.rail.clone();
        tokio::spawn(timeout(RELEASE_FOR, async move {
            while rail.complete(report.clone()).await.is_err() {
                sleep(RELEASE_EVERY).await;
            }
            drop(place);
        }));
    }
}
