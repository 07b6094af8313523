//! Forwards a call, and records its cost before the buyer has the end of the answer.

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use farebox_kit::{ApiError, db::StoreError, identity, outbound};
use farebox_plane::{
    Metered,
    rail::{Answer, Header, MAX_ANSWER_BYTES},
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{
    COMPLETIONS, marked,
    prompt::{Prompt, reported, written},
};
use crate::{Meter, MeteredRequest, Refused, bills::Payment, call::Call};

pub const MAX_BYTES: usize = 64 * 1024 * 1024;
const JSON: &str = "application/json";
pub const CALL: &str = "x-farebox-call";
const WITHHELD: &str = "x-farebox-withheld";

/// A call that is on record as running.
pub struct Running<'a> {
    pub meter: &'a Meter,
    pub call: Call,
    pub prompt: Prompt,
    pub payment: Option<Payment>,
}

impl Running<'_> {
    pub async fn answer(mut self, model: &Metered, order: &mut MeteredRequest) {
        let deadline =
            Instant::now() + self.meter.context.config.metering.call_timeout_ms.duration();
        let Err(failure) = self.forward(model, order, deadline).await else { return };
        // If this fails too, the call is ended at its deadline.
        let _ = self.meter.store.cancel(self.call.id.clone()).await;
        order.answer((
            [(identity::DELIVERY, "failed")],
            marked(self.payment.as_ref(), failure.into_response()),
        ));
    }

    /// An error means that the buyer got nothing, and owes nothing.
    async fn forward(
        &mut self,
        model: &Metered,
        order: &mut MeteredRequest,
        deadline: Instant,
    ) -> Result<(), Refused> {
        let mut answer =
            self.meter.post(model, COMPLETIONS, order, self.prompt.json().into()).await?;
        // Some servers refuse a field that they do not know, and the buyer did not send this one.
        if matches!(answer.status().as_u16(), 400 | 422) && self.prompt.forgo_usage() {
            answer = self.meter.post(model, COMPLETIONS, order, self.prompt.json().into()).await?;
        }
        let (head, body) = answer.into_parts();
        let is_stream = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if head.status.is_success() && is_stream {
            return Ok(self.relay(body, order, deadline).await?);
        }
        let body = timeout_at(deadline, axum::body::to_bytes(body, MAX_BYTES))
            .await
            .map_err(|_| outbound::timed_out())?;
        let body = body.map_err(|_| outbound::failed())?;
        let answer = serde_json::from_slice::<Value>(&body)
            .ok()
            .filter(|answer| answer["choices"].is_array());
        let Some(answer) = answer.filter(|_| head.status.is_success()) else {
            return Err(Refused(failure(head.status, body).into()));
        };
        self.call.usage =
            reported(&answer).unwrap_or_else(|| self.prompt.estimate(written(&answer)));
        self.finish(JSON, &body).await?;
        order.answer(self.response(JSON, body.into()));
        Ok(())
    }

    /// Keeps the answer first, so that a retry finds either a running call or its answer.
    pub async fn finish(&self, kind: &str, whole: &[u8]) -> Result<(), StoreError> {
        if let Some(payment) = self
            .payment
            .as_ref()
            .filter(|payment| payment.keep && (1..=MAX_ANSWER_BYTES).contains(&whole.len()))
        {
            // From here a retry can be given the answer, so whatever fails, recovery bills it.
            self.meter.store.update(self.call.clone()).await?;
            let headers =
                self.headers(kind).map(|(name, value)| Header::new(name, value)).collect();
            self.meter.keep(payment, Answer { status: 200, headers, body: whole.to_vec() }).await;
            return self.meter.store.update(self.call.clone().ended()).await.or(Ok(()));
        }
        self.meter.store.update(self.call.clone().ended()).await
    }

    fn headers<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'static str, &'a str)> {
        let all = [
            ("content-type", kind),
            (CALL, &self.call.id),
            (WITHHELD, &self.prompt.withheld),
            // nginx would hold a stream back until its buffer is full.
            ("x-accel-buffering", if kind == JSON { "" } else { "no" }),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }

    pub fn response(&self, kind: &str, body: Body) -> Response {
        marked(self.payment.as_ref(), (AppendHeaders(self.headers(kind)), body).into_response())
    }
}

/// A complaint about the request is passed on. Any other is about our account with the upstream.
fn failure(status: StatusCode, body: Bytes) -> Response {
    if matches!(status.as_u16(), 400 | 413 | 422) {
        return (status, [(header::CONTENT_TYPE, JSON)], body).into_response();
    }
    let message = format!(
        "the model's upstream answered {} with no completion; the call costs nothing",
        status.as_u16()
    );
    ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", message).into_response()
}
