//! Serves a paid HTTP request, and decides when it counts as delivered.

use std::time::Duration;

use axum::{
    body::{Body, Bytes},
    http::{header, response::Parts},
    response::{IntoResponse, Response},
};
use farebox_plane::rail::{Answer, Header, MAX_ANSWER_BYTES, Redirect};
use futures_util::future::BoxFuture;
use http_body::Body as _;
use http_body_util::{
    BodyExt,
    channel::{Channel, Sender},
};
use tokio::{sync::oneshot, time::Instant};

use crate::{
    Admission, ApiError, Lease, error, headers,
    probe::{self, Ending},
};

/// How long a stream is read for keeping after its buyer has gone.
const ABANDONED_STREAM_LIMIT: Duration = Duration::from_secs(60);

type Sink = Sender<Bytes, axum::Error>;

/// An answer that has not failed so far.
struct Served {
    head: Parts,
    body: Content,
}

enum Content {
    /// Read whole, to be kept.
    Whole(Bytes),
    Stream(Body),
}

/// `asked` describes the request, in case its answer is a redirect.
pub async fn once(
    lease: Lease,
    asked: Redirect,
    handler: BoxFuture<'_, Response>,
    buyer: oneshot::Sender<Response>,
) {
    if buyer.is_closed() {
        return lease.failed().await;
    }
    let keep = lease.receipt().keep_answer;
    let served = lease.run(async { sort(handler.await, keep).await }).await;
    let Served { mut head, body } = match served.unwrap_or_else(|error| Err(error.into_response()))
    {
        Ok(served) => served,
        Err(failure) => return drop(buyer.send(fail(lease, failure).await)),
    };
    let mut lease = match lease.collect().await {
        Ok(Admission::Paid(lease)) => lease,
        withheld => return drop(buyer.send(headers::turned_away(withheld))),
    };
    if let Some(redirect) = redirect(asked, &head)
        && !Box::pin(lease.announce(redirect)).await
    {
        let failure = ApiError::unavailable("the payment cannot follow a redirect now; try again");
        return drop(buyer.send(fail(lease, failure.into_response()).await));
    }
    let kept = keep.then(|| answer(&head));
    let receipt = lease.receipt();
    headers::mark_paid(
        &mut head.headers,
        &receipt.settlement_id,
        &receipt.payment_response,
        &receipt.headers,
    );
    match (body, kept) {
        // Recorded before it is sent: if it is lost, the idempotency key fetches it again.
        (Content::Whole(body), kept) => {
            lease.delivered(kept.map(|kept| Answer { body: body.to_vec(), ..kept })).await;
            let _ = buyer.send(Response::from_parts(head, body.into()));
        }
        (Content::Stream(body), Some(kept)) => {
            Box::pin(relay_and_keep(lease, Response::from_parts(head, body), kept, buyer)).await
        }
        // Sent before it is recorded, so that a crash in between favours the buyer.
        (Content::Stream(body), None) => {
            let response = Response::from_parts(head, body);
            lease.see_out(|duty| drop(buyer.send(duty.attach(response)))).await
        }
    }
}

fn redirect(asked: Redirect, answer: &Parts) -> Option<Redirect> {
    let status @ (301..=303 | 307 | 308) = answer.status.as_u16().into() else { return None };
    let location = String::from_utf8_lossy(answer.headers.get(header::LOCATION)?.as_bytes());
    Some(Redirect { status, location: location.into_owned(), ..asked })
}

/// The error is the answer for a delivery that failed.
async fn sort(response: Response, keep: bool) -> Result<Served, Response> {
    if response.status().as_u16() >= 400 {
        return Err(response);
    }
    let (head, body) = response.into_parts();
    if !keep || body.size_hint().upper().is_none_or(|size| size > MAX_ANSWER_BYTES as u64) {
        return Ok(Served { head, body: Content::Stream(body) });
    }
    let body = body.collect().await.map_err(|_| error::failed().into_response())?;
    Ok(Served { head, body: Content::Whole(body.to_bytes()) })
}

/// Reports a failure, and tells the buyer of a charge that was not given back.
async fn fail(lease: Lease, mut failure: Response) -> Response {
    let voided = lease.report(false, None).await.is_some_and(|reply| reply.voided);
    let receipt = lease.receipt();
    let charge = Some(receipt.payment_response.as_str()).filter(|json| !voided && !json.is_empty());
    headers::mark_undelivered(failure.headers_mut(), &receipt.settlement_id, charge);
    failure
}

/// Streams the answer while copying it, and keeps the copy before the buyer sees the end. The
/// lease is held until then if it lasts, so that a retry waits for the copy.
async fn relay_and_keep(
    mut lease: Lease,
    response: Response,
    kept: Answer,
    buyer: oneshot::Sender<Response>,
) {
    let (probe, watcher) = probe::pair();
    let (head, source) = probe.watch(response).into_parts();
    let (sink, body) = Channel::<Bytes, axum::Error>::new(4);
    let _ = buyer.send(Response::from_parts(head, Body::new(body)));
    let watch = async {
        let ending = lease.await_ending(watcher).await;
        let is_over = matches!(ending, Ending::Over { .. });
        if !is_over {
            lease.conclude(ending).await;
        }
        is_over
    };
    let ((kept, _open), is_over) = tokio::join!(relay(source, sink, kept), watch);
    if is_over || kept.is_some() {
        lease.delivered(kept).await;
    }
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

/// The head of an answer to keep.
fn answer(head: &Parts) -> Answer {
    let headers = head.headers.iter();
    let headers = headers
        .map(|(name, value)| Header { name: name.to_string(), value: value.as_bytes().into() });
    Answer { status: head.status.as_u16().into(), headers: headers.collect(), body: Vec::new() }
}
