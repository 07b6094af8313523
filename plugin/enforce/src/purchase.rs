//! Reads a request, and describes it to the rail.

use std::net::SocketAddr;

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{ConnectInfo, OriginalUri, Request},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use farebox_plane::rail::{Caller, SettleRequest};
use parking_lot::Mutex;

use crate::{
    Admission, ApiError, Paid, Settle,
    body::Upload,
    client::{client_address, one_caller},
    credentials::{self, Unreadable},
    digest::Digests,
    headers, identity,
    quota::Share,
};

/// A request whose body has been read, so that a payment can be tied to it.
pub struct Purchase {
    pub(crate) head: Box<Parts>,
    body: Bytes,
    /// In place of `body`, one that is kept outside memory. The lock only makes it `Sync`.
    streamed: Option<Box<(Mutex<Body>, Digests)>>,
    /// The most that it can cost, if the metering app has worked that out.
    pub(crate) max_micros: Option<u64>,
}

impl Purchase {
    /// The method, the URL and the headers.
    pub fn head(&self) -> &Parts {
        &self.head
    }

    /// The whole body.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// A request that has no body.
    #[doc(hidden)]
    pub fn empty(head: Box<Parts>) -> Self {
        Self { head, body: Bytes::new(), streamed: None, max_micros: None }
    }

    /// A request whose `body` has been read to somewhere else, with the `digests` of all of it.
    #[doc(hidden)]
    pub fn streamed(head: Box<Parts>, body: Body, digests: Digests) -> Self {
        Self {
            head,
            body: Bytes::new(),
            streamed: Some(Box::new((body.into(), digests))),
            max_micros: None,
        }
    }

    /// The same request, to be paid for by a maximum that is not its listing's price.
    #[doc(hidden)]
    pub fn costing_at_most(self, max: crate::Usd) -> Self {
        Self { max_micros: Some(max.micros()), ..self }
    }

    pub(crate) fn digests(&self) -> Digests {
        let held = || Digests::of(&self.head.headers, &self.body);
        self.streamed.as_ref().map_or_else(held, |streamed| streamed.1.clone())
    }

    pub(crate) fn into_request(self, paid: Option<Paid>) -> Request {
        let body =
            self.streamed.map_or_else(|| self.body.into(), |streamed| streamed.0.into_inner());
        let mut request = Request::from_parts(*self.head, body);
        if let Some(paid) = paid {
            request.extensions_mut().insert(paid);
        }
        request
    }
}

impl Settle {
    /// Reads a request's body, within the limit.
    pub async fn read(&self, request: Request) -> Result<Purchase, ApiError> {
        let (head, body) = request.into_parts();
        let upload = self.upload(&head, body, self.max_body_bytes)?;
        self.hold(Box::new(head), upload).await
    }

    /// Starts on the body of a request to `listing`. A large one goes on only if a handler may need
    /// it: a request that has no payment and needs one gets its 402 here, as the error.
    #[doc(hidden)]
    pub async fn screen(
        &self,
        listing: &str,
        head: &Parts,
        body: Body,
        max_bytes: usize,
    ) -> Result<Upload, Box<Response>> {
        let failed = |error: ApiError| Box::new(error.into_response());
        let mut upload = self.upload(head, body, max_bytes).map_err(failed)?;
        if upload.is_large().await.map_err(failed)? && !self.has_payment(head) {
            return Box::pin(self.pass_if_free(listing, head, upload)).await;
        }
        Ok(upload)
    }

    /// Whether a request comes with a credential, good or bad.
    fn has_payment(&self, head: &Parts) -> bool {
        matches!(credentials::find(head, &self.token_header), Ok(Some(_)))
    }

    fn upload(&self, head: &Parts, body: Body, max_bytes: usize) -> Result<Upload, ApiError> {
        let client = if body.is_end_stream() { String::new() } else { self.client(head) };
        Upload::new(body, max_bytes, &client)
    }

    /// Reads the rest of a body into memory.
    #[doc(hidden)]
    pub async fn hold(&self, head: Box<Parts>, mut upload: Upload) -> Result<Purchase, ApiError> {
        let share =
            if upload.is_large().await? { self.memory_for(&head) } else { Share::default() };
        Ok(Purchase { head, body: upload.hold(share).await?, streamed: None, max_micros: None })
    }

    /// The error is the answer to an unpaid request that is not free, and that its key will not pay.
    async fn pass_if_free(
        &self,
        listing: &str,
        head: &Parts,
        upload: Upload,
    ) -> Result<Upload, Box<Response>> {
        let ask = async |digests, body_unread| {
            let (caller, request) = self.describe(listing, head, digests)?;
            Ok::<_, Unreadable>(
                self.admit_as_given(caller, SettleRequest { body_unread, ..request }).await,
            )
        };
        let mut digests = Digests::new(&head.headers);
        // Any body that is not empty has the same price.
        let answer = match ask(Digests::of(&head.headers, b"unread"), true).await {
            Ok(Ok(Admission::Free)) => return Ok(upload),
            Ok(Ok(Admission::Challenge(terms))) if terms.key_pays => return Ok(upload),
            Ok(Ok(Admission::Challenge(terms))) if !terms.for_any_body => {
                let passed = upload.pass(|data| digests.update(data)).await;
                passed.map_err(IntoResponse::into_response)?;
                ask(digests, false).await
            }
            answer => {
                upload.discard();
                answer
            }
        };
        Err(answer.map(headers::turned_away).into_response().into())
    }

    pub(crate) fn describe(
        &self,
        listing: &str,
        head: &Parts,
        digests: Digests,
    ) -> Result<(Caller, SettleRequest), Unreadable> {
        let behind_edge = !self.host_run.is_empty();
        let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |original| &original.0);
        let target = uri.path_and_query().map_or("/", |target| target.as_str());
        let below = target
            .strip_prefix("/r/")
            .map(|named| named.trim_start_matches(|c| c != '/' && c != '?'))
            .filter(|_| behind_edge)
            .unwrap_or(target);
        let url = match head.headers.get(identity::SITE).filter(|_| behind_edge) {
            Some(site) => [site.to_str().unwrap_or_default(), below].concat(),
            None => [&self.public_url, target].concat(),
        };
        let mut request = credentials::paying_parts(head, &self.token_header)?;
        if let Some(http) = &mut request.http {
            http.secure = if behind_edge {
                head.headers.contains_key(identity::SECURE)
            } else {
                url.starts_with("https:")
            };
            http.path = below.split_once('?').map_or(below, |(path, _)| path).to_owned();
        }
        (request.body_digest, request.content_digest) = digests.finish();
        (request.resource, request.method) = (listing.to_owned(), head.method.to_string());
        (request.url, request.client) = (url, self.client(head));
        Ok((headers::caller(head, self.passes_authorization)?, request))
    }

    /// The buyer's network address, or nothing if it is not known.
    fn client(&self, head: &Parts) -> String {
        let behind_edge = !self.host_run.is_empty();
        match head.extensions.get::<ConnectInfo<SocketAddr>>() {
            Some(peer) if !behind_edge => client_address(peer.ip(), &head.headers, &*self.is_proxy),
            _ => identity::client(&head.headers, behind_edge),
        }
    }

    /// An empty share of the memory for bodies.
    pub(crate) fn memory_for(&self, head: &Parts) -> Share {
        self.memory.share(one_caller(&self.client(head), &*self.is_proxy))
    }
}
