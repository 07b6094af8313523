//! The tower layer that puts a price on a route group.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    extract::Request,
    http::request::Parts,
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};

use crate::{ApiError, Settle};

type NameListing = dyn Fn(&Parts) -> Option<String> + Send + Sync;

/// Lets a request through only when it is paid for, or its listing is explicitly free.
#[derive(Clone)]
pub struct Enforce {
    settle: Arc<Settle>,
    listing: Arc<NameListing>,
}

impl Enforce {
    /// Prices every route of the group by one listing.
    pub fn new(settle: Settle, listing: impl Into<String>) -> Self {
        let listing = listing.into();
        Self::by(settle, move |_| Some(listing.clone()))
    }

    /// Prices each request by the listing that `listing` names for it. None is 404, never free.
    pub fn by(
        settle: Settle,
        listing: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { settle: settle.into(), listing: Arc::new(listing) }
    }
}

impl<S> Layer<S> for Enforce {
    type Service = Enforced<S>;

    fn layer(&self, inner: S) -> Enforced<S> {
        Enforced { enforce: self.clone(), inner }
    }
}

/// A service behind [`Enforce`].
#[derive(Clone)]
pub struct Enforced<S> {
    enforce: Enforce,
    inner: S,
}

impl<S> Service<Request> for Enforced<S>
where
    S: Service<Request, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { enforce: Enforce { settle, listing }, inner } = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Some(listing) = listing(&head) else {
                return Ok(ApiError::not_found("listing").into_response());
            };
            let upload = match settle.screen(&listing, &head, body, settle.max_body_bytes).await {
                Ok(upload) => upload,
                Err(answer) => return Ok(*answer),
            };
            Ok(match settle.hold(head.into(), upload).await {
                Ok(purchase) => {
                    settle.serve(&listing, purchase, |request| inner.oneshot(request)).await
                }
                Err(error) => error.into_response(),
            })
        })
    }
}
