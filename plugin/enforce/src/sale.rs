//! One HTTP request, from its description to its answer.

use std::ops::ControlFlow;

use axum::{
    extract::Request,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use farebox_plane::{
    rail::{Caller, Redirect, SettleRequest},
    trace,
};
use tokio::sync::oneshot;

use crate::{Admission, Purchase, Settle, charge, credentials, deliver, error, headers};

/// What is known of a request before anything is charged.
pub enum Opening {
    /// With a challenge or an error.
    Answered(Response),
    /// For the handler.
    Free(Box<Request>),
    /// For [`Settle::sell`].
    Paying(Sale),
}

/// A request that has a payment, or whose key will pay.
pub struct Sale {
    call: Box<(Caller, SettleRequest)>,
    purchase: Purchase,
}

impl Sale {
    /// Its headers, without the payment.
    pub fn headers(&self) -> &HeaderMap {
        &self.purchase.head.headers
    }
}

impl Settle {
    /// Runs `handler` once `purchase` has paid the price of `listing`, or if the listing is free.
    /// A paid request reaches the handler with a [`Paid`](crate::Paid) extension.
    pub async fn serve<H, F>(&self, listing: &str, purchase: Purchase, handler: H) -> Response
    where
        H: FnOnce(Request) -> F + Send + 'static,
        F: Future<Output: IntoResponse + Send> + Send + 'static,
    {
        match self.open(listing, purchase).await {
            Opening::Answered(answer) => answer,
            Opening::Free(request) => uncharged(Box::pin(handler(*request)).await),
            Opening::Paying(sale) => self.sell(sale, handler).await,
        }
    }

    /// The first half of [`Settle::serve`]. It moves no money.
    #[doc(hidden)]
    pub async fn open(&self, listing: &str, mut purchase: Purchase) -> Opening {
        let (caller, request) = match self.describe(listing, purchase.head(), purchase.digests()) {
            Ok(described) => described,
            Err(error) => return Opening::Answered(error.into_response()),
        };
        let found = match self
            .find_payment(caller, SettleRequest { max_micros: purchase.max_micros, ..request })
            .await
        {
            Ok(ControlFlow::Continue(call)) => Some(call),
            Ok(ControlFlow::Break(Admission::Free)) => None,
            Ok(ControlFlow::Break(other)) => {
                return Opening::Answered(headers::turned_away(Ok(other)));
            }
            Err(outage) => return Opening::Answered(headers::turned_away(Err(outage))),
        };
        credentials::withhold(&mut purchase.head.headers, &self.token_header);
        match found {
            Some(call) => Opening::Paying(Sale { call, purchase }),
            None => Opening::Free(purchase.into_request(None).into()),
        }
    }

    /// The second half.
    #[doc(hidden)]
    pub async fn sell<H, F>(&self, sale: Sale, handler: H) -> Response
    where
        H: FnOnce(Request) -> F + Send + 'static,
        F: Future<Output: IntoResponse + Send> + Send + 'static,
    {
        // In a task of its own, so that hanging up neither strands a payment nor makes the
        // handler's work free.
        let (buyer, answer) = oneshot::channel();
        let sale = Box::pin(self.clone().charge_and_deliver(sale, handler, buyer));
        self.tasks.spawn(trace::step("sale", sale));
        answer.await.unwrap_or_else(|_| error::failed().into_response())
    }

    async fn charge_and_deliver<F: Future<Output: IntoResponse + Send> + Send>(
        self,
        Sale { call, purchase }: Sale,
        handler: impl FnOnce(Request) -> F + Send,
        buyer: oneshot::Sender<Response>,
    ) {
        let (caller, request) = *call;
        let asked = Redirect {
            method: request.method.clone(),
            url: request.url.clone(),
            digest: request.content_digest.as_ref().unwrap_or(&request.body_digest).clone(),
            ..Redirect::default()
        };
        let response = match self.admit_as_given(caller, request).await {
            Ok(Admission::Paid(lease)) => {
                let keep = lease.receipt().keep_answer.then(|| self.memory_for(purchase.head()));
                let request = purchase.into_request(Some(lease.paid()));
                let handler = async move { handler(request).await.into_response() };
                let handler = Box::pin(trace::step("handler", handler));
                return Box::pin(deliver::once(lease, asked, keep, handler, buyer)).await;
            }
            Ok(Admission::Free) => uncharged(Box::pin(handler(purchase.into_request(None))).await),
            Ok(Admission::Replay(kept)) => {
                headers::replay(kept, self.memory_for(purchase.head())).into_response()
            }
            other => headers::turned_away(other),
        };
        let _ = buyer.send(response);
    }
}

/// The answer to a request that is free, without any charge that its handler has stated.
fn uncharged(answer: impl IntoResponse) -> Response {
    let mut answer = answer.into_response();
    charge::take(answer.headers_mut(), None);
    answer
}
