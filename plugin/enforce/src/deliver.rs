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
    Admission, ApiError, Lease,
    body::SMALL_BODY_BYTES,
    charge, error, headers,
    memory::counted,
    probe::{self, Ending},
    quota::Share,
};

/// How long a stream is read for keeping after its buyer has gone.
const ABANDONED_STREAM_LIMIT: Duration = Duration::from_secs(60);

/// An answer is copied on its way to the store.
const COPIES_WHILE_KEEPING: usize = 3;

type Sink = Sender<Bytes, axum::Error>;

/// An answer that has not failed so far.
struct Served {
    head: Parts,
    body: Content,
}

enum Content {
    /// Read whole, to be kept.
    Whole(Bytes),
    /// With a share of memory if it is to be copied, and kept.
    Stream(Body, Option<Share>),
}

impl Content {
    /// Whether more can be learnt at its end: nothing says how long it is, or a charge is to follow.
    fn is_stream(&self, head: &Parts) -> bool {
        let Self::Stream(body, _) = self else { return false };
        let has_length =
            body.size_hint().exact().is_some() || head.headers.contains_key(header::CONTENT_LENGTH);
        !head.status.is_informational() && (!has_length || charge::is_announced(&head.headers))
    }
}

/// `asked` describes the request, in case its answer is a redirect. With `keep`, the answer is kept
/// if its copy fits in that share of memory.
pub async fn once(
    mut lease: Lease,
    asked: Redirect,
    keep: Option<Share>,
    handler: BoxFuture<'_, Response>,
    buyer: oneshot::Sender<Response>,
) {
    if buyer.is_closed() {
        return lease.failed_because(error::BUYER_LEFT).await;
    }
    let is_kept = keep.is_some();
    let handler = async { sort(handler.await, keep).await };
    let served = match lease.charge {
        Some(_) => Box::pin(lease.run_renewing(handler)).await,
        None => lease.run(handler).await,
    };
    let Served { mut head, body } = match served.unwrap_or_else(|error| Err(error.into_response()))
    {
        Ok(served) => served,
        Err(failure) => return drop(buyer.send(fail(lease, failure).await)),
    };
    charge::take(&mut head.headers, lease.charge.as_ref());
    let (redirect, charge) = (redirect(asked, &head), lease.charge.clone());
    let is_uncharged = charge.as_ref().is_some_and(charge::Charge::is_nothing);
    let at_the_end =
        charge.filter(|it| !it.is_final() && redirect.is_none() && body.is_stream(&head));
    let lease = match at_the_end {
        Some(_) => lease,
        None => match pay_for(lease, redirect, is_uncharged).await {
            Ok(lease) => lease,
            Err(withheld) => return drop(buyer.send(*withheld)),
        },
    };
    let kept = is_kept.then(|| answer(&head));
    let receipt = lease.receipt();
    headers::mark_paid(
        &mut head.headers,
        &receipt.settlement_id,
        &receipt.payment_response,
        &receipt.headers,
    );
    if lease.is_redirected() {
        headers::mark_charged(&mut head.headers, &receipt.payment_response);
    }
    match (body, kept) {
        (Content::Stream(body, memory), kept) if let Some(charge) = at_the_end => {
            let response = Response::from_parts(head, body);
            Box::pin(charge::at_the_end(lease, charge, response, kept.zip(memory), buyer)).await
        }
        // Recorded before it is sent: if it is lost, the idempotency key fetches it again.
        (Content::Whole(body), kept) => {
            lease.delivered(kept.map(|kept| Answer { body: body.to_vec(), ..kept })).await;
            let _ = buyer.send(Response::from_parts(head, body.into()));
        }
        (Content::Stream(body, Some(memory)), Some(kept)) => {
            let response = Response::from_parts(head, body);
            Box::pin(relay_and_keep(lease, response, kept, memory, buyer)).await
        }
        // Sent before it is recorded, so that a crash in between favours the buyer.
        (Content::Stream(body, _), _) => {
            let response = Response::from_parts(head, body);
            lease.see_out(|duty| drop(buyer.send(duty.attach(response)))).await
        }
    }
}

/// Takes the money if it has not moved, and tells the rail of a redirect. The error is the answer to
/// send in the handler's place.
async fn pay_for(
    mut lease: Lease,
    mut redirect: Option<Redirect>,
    is_uncharged: bool,
) -> Result<Lease, Box<Response>> {
    // A maximum goes on to the target uncharged, since the work is done and priced there.
    if let Some(redirect) = redirect.take_if(|it| is_uncharged && it.repeats()) {
        lease = Box::pin(announce(lease, redirect)).await?;
        if lease.is_redirected() {
            return Ok(lease);
        }
    }
    match (lease.collect().await, redirect) {
        (Ok(Admission::Paid(lease)), Some(redirect)) => Box::pin(announce(lease, redirect)).await,
        (Ok(Admission::Paid(lease)), None) => Ok(lease),
        (withheld, _) => Err(headers::turned_away(withheld).into()),
    }
}

async fn announce(mut lease: Lease, redirect: Redirect) -> Result<Lease, Box<Response>> {
    if lease.announce(redirect).await {
        return Ok(lease);
    }
    let failure = ApiError::unavailable("the payment cannot follow a redirect now; try again");
    Err(fail(lease, failure.into_response()).await.into())
}

fn redirect(asked: Redirect, answer: &Parts) -> Option<Redirect> {
    let status @ (301..=303 | 307 | 308) = answer.status.as_u16().into() else { return None };
    let location = String::from_utf8_lossy(answer.headers.get(header::LOCATION)?.as_bytes());
    Some(Redirect { status, location: location.into_owned(), ..asked })
}

/// The error is the answer for a delivery that failed.
async fn sort(response: Response, keep: Option<Share>) -> Result<Served, Response> {
    if response.status().as_u16() >= 400 {
        return Err(response);
    }
    let (head, body) = response.into_parts();
    // A switch to a WebSocket cannot be sent again.
    let keep = keep.filter(|_| !head.status.is_informational());
    let size = body.size_hint().upper().map(|size| size as usize);
    // Reading it whole would lose its trailers.
    let size = size.filter(|_| !charge::is_announced(&head.headers));
    let (Some(size), Some(memory)) = (size.filter(|size| *size <= MAX_ANSWER_BYTES), &keep) else {
        return Ok(Served { head, body: Content::Stream(body, keep) });
    };
    let mut memory = memory.another();
    if !has_room(&mut memory, size) {
        return Ok(Served { head, body: Content::Stream(body, None) });
    }
    let body = body.collect().await.map_err(|_| error::failed().into_response())?;
    Ok(Served { head, body: Content::Whole(counted(body.to_bytes(), memory)) })
}

/// Grows `memory` to what keeping an answer of `bytes` takes, if the limits allow that.
pub fn has_room(memory: &mut Share, bytes: usize) -> bool {
    let needed = COPIES_WHILE_KEEPING * bytes.saturating_sub(SMALL_BODY_BYTES);
    bytes <= MAX_ANSWER_BYTES && memory.grow(needed.saturating_sub(memory.amount())).is_ok()
}

/// Reports a failure, and tells the buyer of a charge that was not given back.
async fn fail(lease: Lease, mut failure: Response) -> Response {
    let voided =
        lease.report_failure(&error::cause_of(&failure)).await.is_some_and(|reply| reply.voided);
    let receipt = lease.receipt();
    let charge = Some(receipt.payment_response.as_str()).filter(|json| !voided && !json.is_empty());
    charge::take(failure.headers_mut(), None);
    headers::mark_undelivered(failure.headers_mut(), &receipt.settlement_id, charge);
    failure
}

/// Streams the answer while copying it, and keeps the copy before the buyer sees the end. The
/// lease is held until then if it lasts, so that a retry waits for the copy.
async fn relay_and_keep(
    mut lease: Lease,
    response: Response,
    kept: Answer,
    mut memory: Share,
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
    let ((kept, _open), is_over) = tokio::join!(relay(source, sink, kept, &mut memory), watch);
    if is_over || kept.is_some() {
        lease.delivered(kept).await;
    }
}

/// Returns the copy if it is whole, and the sink, which ends the buyer's stream when it is dropped.
async fn relay(
    mut source: Body,
    mut sink: Sink,
    kept: Answer,
    memory: &mut Share,
) -> (Option<Answer>, Option<Sink>) {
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
        kept.take_if(|answer| !has_room(memory, answer.body.len()));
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
