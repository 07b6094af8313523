//! What a seller charges of a payment that is for a maximum, and the stream that says so at its end.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, header::TRAILER},
    response::Response,
};
use farebox_plane::rail::Answer;
use futures_util::FutureExt;
use http_body_util::{
    BodyExt,
    channel::{Channel, Sender},
};
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use crate::{
    ApiError, Lease, deliver::has_room, error, identity::CHARGE, lease::RETRY_EVERY, quota::Share,
};

/// The last charge that a handler has stated, as it wrote it. The rail reads it.
#[derive(Clone, Debug)]
pub struct Charge {
    /// With whether it is final, as one in a header is.
    stated: Arc<Mutex<Option<(String, bool)>>>,
    /// An answer that has not ended by then is charged all the same.
    due: Instant,
}

impl Charge {
    pub fn new(due: Instant) -> Self {
        Self { stated: Arc::default(), due }
    }

    pub fn stated(&self) -> Option<String> {
        Some(self.stated.lock().as_ref()?.0.clone())
    }

    /// Whether none is stated, or zero is.
    pub fn is_nothing(&self) -> bool {
        self.stated().is_none_or(|stated| stated.trim_matches([' ', '$']).parse() == Ok(0.0))
    }

    pub fn is_final(&self) -> bool {
        self.stated.lock().as_ref().is_some_and(|(_, is_final)| *is_final)
    }

    pub fn state(&self, dollars: String, is_final: bool) {
        *self.stated.lock() = Some((dollars, is_final));
    }
}

/// Whether an answer says that its charge will come in a trailer.
pub fn is_announced(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(TRAILER).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|name| CHARGE == name.trim())
}

/// Takes the charge out of an answer's headers or trailers, which the buyer must not see.
pub fn take(headers: &mut HeaderMap, charge: Option<&Charge>) {
    if let Some(charge) = charge {
        let lines =
            headers.get_all(CHARGE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        if let Some(stated) = lines.reduce(|all, line| all + ", " + line) {
            charge.state(stated.into_owned(), true);
        }
    }
    headers.remove(CHARGE);
}

/// A stream on its way to the buyer, and the copy of it that is to be kept.
struct Relay {
    source: Body,
    sink: Sender<Bytes, axum::Error>,
    kept: Option<(Answer, Share)>,
    charge: Charge,
}

impl Relay {
    /// It reads on after the buyer has gone, since the charge may come last.
    /// It returns the trailers, since sending those would end the answer.
    async fn run(&mut self) -> Result<Option<HeaderMap>, axum::Error> {
        loop {
            let next = AssertUnwindSafe(self.source.frame()).catch_unwind().await;
            let next = next.map_err(|_| axum::Error::new("the answer's stream panicked"))?;
            let Some(mut frame) = next.transpose()? else { return Ok(None) };
            if let Some(trailers) = frame.trailers_mut() {
                take(trailers, Some(&self.charge));
                return Ok(Some(std::mem::take(trailers)).filter(|others| !others.is_empty()));
            }
            if let (Some((answer, _)), Some(data)) = (&mut self.kept, frame.data_ref()) {
                answer.body.extend_from_slice(data);
            }
            self.kept.take_if(|(answer, memory)| !has_room(memory, answer.body.len()));
            if self.sink.send(frame).await.is_err() && Instant::now() >= self.charge.due {
                self.kept = None;
                return Ok(None);
            }
        }
    }
}

/// Sends a stream whose charge is not known yet. How it ended is on record before the buyer sees that.
pub async fn at_the_end(
    mut lease: Lease,
    charge: Charge,
    response: Response,
    kept: Option<(Answer, Share)>,
    buyer: oneshot::Sender<Response>,
) {
    let ((head, source), (sink, body), due) = (response.into_parts(), Channel::new(4), charge.due);
    let _ = buyer.send(Response::from_parts(head, Body::new(body)));
    let mut relay = Relay { source, sink, kept, charge };
    let (ended, is_charged) = {
        let mut running = pin!(relay.run());
        // A report still counts after its lease is lost, so only the time cuts the wait for a charge short.
        let fell_due = async { tokio::join!(biased; lease.renew_until(due), sleep_until(due)) };
        tokio::select! {
            biased;
            ended = &mut running => (ended, false),
            _ = fell_due => (tokio::join!(biased; lease.delivered(None), running).1, true),
        }
    };
    let Relay { mut sink, kept, .. } = relay;
    match (&ended, kept) {
        (Ok(_), Some((answer, _memory))) => lease.delivered(Some(answer)).await,
        _ if is_charged => {}
        (Ok(_), None) => lease.delivered(None).await,
        (Err(_), _) => lease.failed_because(crate::error::BROKE_OFF).await,
    }
    match ended {
        Ok(None) => {}
        Ok(Some(trailers)) => drop(sink.send_trailers(trailers).await),
        Err(error) => sink.abort(error),
    }
}

impl Lease {
    /// Like [`Self::run`], for a handler that may take longer than a lease, as a model does.
    pub(crate) async fn run_renewing<T>(
        &mut self,
        handler: impl Future<Output = T>,
    ) -> Result<T, ApiError> {
        if Instant::now() >= self.ends {
            return Err(error::timed_out());
        }
        let limit = Instant::now() + Duration::from_millis(self.receipt().timeout_ms);
        let limit = self.charge.as_ref().map_or(limit, |charge| charge.due.min(limit));
        tokio::select! {
            biased;
            () = self.renew_until(limit) => Err(error::timed_out()),
            output = AssertUnwindSafe(handler).catch_unwind() => output.map_err(|_| error::panicked()),
        }
    }

    /// Keeps the lease until `due`, or until the rail will not renew it.
    async fn renew_until(&mut self, due: Instant) {
        while self.ends < due {
            sleep_until(self.ends).await;
            match self.renew().await.map(|reply| reply.lease_ms > 0) {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => self.ends = Instant::now() + RETRY_EVERY,
            }
        }
        sleep_until(due).await;
    }
}
