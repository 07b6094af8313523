//! Serves a paid HTTP request, and decides when it counts as delivered.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::response::Parts,
    response::{IntoResponse, Response},
};
use farebox_plane::rail::{Answer, Header, MAX_ANSWER_BYTES};
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::{BodyExt, channel::Channel};
use tokio::{sync::oneshot, time::timeout};

use super::{Lease, headers};
use crate::{ApiError, outbound};

/// A buyer who will not take the answer cannot hold back the report for longer than this.
const HAND_OVER_LIMIT: Duration = Duration::from_millis(250);
/// How long a stream is read for keeping after its buyer has gone.
const ABANDONED_STREAM_LIMIT: Duration = Duration::from_secs(60);

enum Served {
    Failure(Response),
    /// Read whole, to be kept.
    Whole(Parts, Bytes),
    Stream(Response),
}

pub async fn once(
    lease: Lease,
    handler: BoxFuture<'_, Response>,
    buyer: oneshot::Sender<Response>,
) {
    if buyer.is_closed() {
        return lease.failed().await;
    }
    let keep = lease.receipt().keep_answer;
    let served = lease.run(async { sort(handler.await, keep).await }).await.flatten();
    match served.unwrap_or_else(|error| Served::Failure(error.into_response())) {
        Served::Failure(mut response) => {
            headers::mark_undelivered(response.headers_mut(), &lease.receipt().settlement_id);
            lease.failed().await;
            let _ = buyer.send(response);
        }
        // Recorded before it is sent: if it is lost, the idempotency key fetches it again.
        Served::Whole(head, body) => {
            lease.delivered(Some(answer(&head, body.to_vec()))).await;
            let _ = buyer.send(paid(&lease, Response::from_parts(head, body.into())));
        }
        Served::Stream(response) if keep => relay_and_keep(&lease, response, buyer).await,
        Served::Stream(response) => hand_over(&lease, response, buyer).await,
    }
}

async fn sort(response: Response, keep: bool) -> Result<Served, ApiError> {
    if response.status().as_u16() >= 400 {
        return Ok(Served::Failure(response));
    }
    if !keep
        || response.body().size_hint().upper().is_none_or(|size| size > MAX_ANSWER_BYTES as u64)
    {
        return Ok(Served::Stream(response));
    }
    let (head, body) = response.into_parts();
    Ok(Served::Whole(head, body.collect().await.map_err(|_| outbound::failed())?.to_bytes()))
}

/// Sends the answer, and only then records it, so that a crash in between favours the buyer.
async fn hand_over(lease: &Lease, response: Response, buyer: oneshot::Sender<Response>) {
    let (signal, taken) = oneshot::channel();
    let response = response.map(|body| Body::new(Watched { body, untaken: Some(signal) }));
    let _ = buyer.send(paid(lease, response));
    let _ = timeout(HAND_OVER_LIMIT, taken).await;
    lease.delivered(None).await;
}

/// Streams the answer while copying it, and keeps the copy before the buyer sees the end.
async fn relay_and_keep(lease: &Lease, response: Response, buyer: oneshot::Sender<Response>) {
    let (head, mut source) = response.into_parts();
    let mut kept = Some(answer(&head, Vec::new()));
    let (mut sink, body) = Channel::<Bytes, axum::Error>::new(4);
    hand_over(lease, Response::from_parts(head, Body::new(body)), buyer).await;
    let mut gone_since = None;
    while let Some(frame) = source.frame().await {
        let frame = match frame {
            Ok(frame) => frame,
            Err(error) => return sink.abort(error),
        };
        if let (Some(answer), Some(data)) = (&mut kept, frame.data_ref()) {
            answer.body.extend_from_slice(data);
        }
        kept.take_if(|answer| answer.body.len() > MAX_ANSWER_BYTES);
        if sink.send(frame).await.is_err() {
            let gone = gone_since.get_or_insert_with(tokio::time::Instant::now).elapsed();
            if kept.is_none() || gone > ABANDONED_STREAM_LIMIT {
                return;
            }
        }
    }
    if kept.is_some() {
        lease.delivered(kept).await;
    }
}

fn paid(lease: &Lease, mut response: Response) -> Response {
    let receipt = lease.receipt();
    headers::mark_paid(response.headers_mut(), &receipt.settlement_id, &receipt.payment_response);
    response
}

fn answer(head: &Parts, body: Vec<u8>) -> Answer {
    let headers = head.headers.iter();
    let headers = headers
        .map(|(name, value)| Header { name: name.to_string(), value: value.as_bytes().into() });
    Answer { status: head.status.as_u16().into(), headers: headers.collect(), body }
}

/// A body that signals, by dropping a sender, once the server starts to write it or discards it.
struct Watched {
    body: Body,
    untaken: Option<oneshot::Sender<()>>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.untaken = None;
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
