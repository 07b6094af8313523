//! Serves a paid HTTP request, and decides when it counts as delivered.

use std::{pin::pin, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::response::Parts,
    response::{IntoResponse, Response},
};
use farebox_plane::rail::{Answer, Header, MAX_ANSWER_BYTES};
use futures_util::future::BoxFuture;
use http_body::Body as _;
use http_body_util::{
    BodyExt,
    channel::{Channel, Sender},
};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::{Admission, HandOver, Lease, headers};
use crate::outbound;

/// How long a stream is read for keeping after its buyer has gone.
const ABANDONED_STREAM_LIMIT: Duration = Duration::from_secs(60);

type Sink = Sender<Bytes, axum::Error>;

enum Served {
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
    let served = lease.run(async { sort(handler.await, keep).await }).await;
    let served = match served.unwrap_or_else(|error| Err(error.into_response())) {
        Ok(served) => served,
        Err(mut failure) => {
            headers::mark_undelivered(failure.headers_mut(), &lease.receipt().settlement_id);
            lease.failed().await;
            return drop(buyer.send(failure));
        }
    };
    let lease = match lease.collect().await {
        Ok(Admission::Paid(lease)) => lease,
        withheld => return drop(buyer.send(headers::turned_away(withheld))),
    };
    match served {
        // Recorded before it is sent: if it is lost, the idempotency key fetches it again.
        Served::Whole(head, body) => {
            lease.delivered(Some(answer(&head, body.to_vec()))).await;
            let _ = buyer.send(paid(&lease, Response::from_parts(head, body.into())));
        }
        Served::Stream(response) if keep => Box::pin(relay_and_keep(&lease, response, buyer)).await,
        Served::Stream(response) => hand_over(&lease, response, buyer).await,
    }
}

/// The error is the answer for a delivery that failed.
async fn sort(response: Response, keep: bool) -> Result<Served, Response> {
    if response.status().as_u16() >= 400 {
        return Err(response);
    }
    if !keep
        || response.body().size_hint().upper().is_none_or(|size| size > MAX_ANSWER_BYTES as u64)
    {
        return Ok(Served::Stream(response));
    }
    let (head, body) = response.into_parts();
    Ok(Served::Whole(
        head,
        body.collect().await.map_err(|_| outbound::failed().into_response())?.to_bytes(),
    ))
}

/// Sends the answer, and only then records it, so that a crash in between favours the buyer.
async fn hand_over(lease: &Lease, response: Response, buyer: oneshot::Sender<Response>) {
    let hand_over = HandOver::default();
    let _ = buyer.send(paid(lease, hand_over.watch(response)));
    hand_over.taken().await;
    lease.delivered(None).await;
}

/// Streams the answer while copying it, and keeps the copy before the buyer sees the end. The
/// lease is held until then if it lasts, so that a retry waits for the copy.
async fn relay_and_keep(lease: &Lease, response: Response, buyer: oneshot::Sender<Response>) {
    let (head, source) = response.into_parts();
    let kept = answer(&head, Vec::new());
    let (sink, body) = Channel::<Bytes, axum::Error>::new(4);
    let _ = buyer.send(paid(lease, Response::from_parts(head, Body::new(body))));
    let mut relay = pin!(relay(source, sink, kept));
    let (kept, _open) = match timeout_at(lease.ends(), &mut relay).await {
        Ok(ended) => ended,
        Err(_) => tokio::join!(relay, lease.delivered(None)).0,
    };
    lease.delivered(kept).await;
}

/// Returns the copy if it is whole, and the sink, which ends the buyer's stream when it is dropped.
async fn relay(mut source: Body, mut sink: Sink, kept: Answer) -> (Option<Answer>, Option<Sink>) {
    let (mut kept, mut gone_since) = (Some(kept), None);
    while let Some(frame) = source.frame().await {
        let frame = match frame {
            Ok(frame) => frame,
            Err(error) => {
                sink.abort(error);
                return (None, None);
            }
        };
        if let (Some(answer), Some(data)) = (&mut kept, frame.data_ref()) {
            answer.body.extend_from_slice(data);
        }
        kept.take_if(|answer| answer.body.len() > MAX_ANSWER_BYTES);
        if sink.send(frame).await.is_err() {
            let gone = gone_since.get_or_insert_with(Instant::now).elapsed();
            if kept.is_none() || gone > ABANDONED_STREAM_LIMIT {
                return (None, None);
            }
        }
    }
    (kept, Some(sink))
}

fn paid(lease: &Lease, mut response: Response) -> Response {
    let receipt = lease.receipt();
    headers::mark_paid(
        response.headers_mut(),
        &receipt.settlement_id,
        &receipt.payment_response,
        &receipt.headers,
    );
    response
}

fn answer(head: &Parts, body: Vec<u8>) -> Answer {
    let headers = head.headers.iter();
    let headers = headers
        .map(|(name, value)| Header { name: name.to_string(), value: value.as_bytes().into() });
    Answer { status: head.status.as_u16().into(), headers: headers.collect(), body }
}
