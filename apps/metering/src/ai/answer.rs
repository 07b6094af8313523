//! Forwards a call, and records its cost before the buyer has the end of the answer.

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use farebox_kit::{ApiError, identity, outbound};
use farebox_plane::Metered;
use farebox_wire::Usd;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{Api, billing::Billing, credit::marked, prompt::Prompt};
use crate::{Buyer, Meter, Refused, call::Usage};

pub const MAX_BYTES: usize = 64 * 1024 * 1024;
const JSON: &str = "application/json";
pub const CALL: &str = "x-farebox-call";
const WITHHELD: &str = "x-farebox-withheld";
const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");

/// A call that may be served.
pub struct Running<'a> {
    pub meter: &'a Meter,
    pub model: &'a Metered,
    pub prompt: Prompt,
    pub billing: Billing,
    /// What it has used so far.
    pub usage: Usage,
    pub buyer: Buyer,
}

impl Running<'_> {
    /// `asked` has the buyer's headers.
    pub async fn answer(mut self, asked: &HeaderMap) {
        let deadline =
            Instant::now() + self.meter.context.config.metering.call_timeout_ms.duration();
        self.charge(Usd::ZERO);
        let Err(failure) = self.forward(asked, deadline).await else { return };
        // If this fails too, the call is ended at its deadline.
        let _ = self.cancel().await;
        self.buyer.answer(([(identity::DELIVERY, "failed")], self.marked(failure.into_response())));
    }

    async fn post(&self, asked: &HeaderMap) -> Result<Response, ApiError> {
        let version =
            asked.get(ANTHROPIC_VERSION).cloned().unwrap_or(HeaderValue::from_static("2023-06-01"));
        let api = self.prompt.api;
        let headers =
            (api == Api::Messages).then_some((ANTHROPIC_VERSION, version)).into_iter().collect();
        self.meter.post(self.model, api.path(), asked, headers, self.prompt.json().into()).await
    }

    /// An error means that the buyer got nothing, and owes nothing.
    async fn forward(&mut self, asked: &HeaderMap, deadline: Instant) -> Result<(), Refused> {
        let (api, mut answer) = (self.prompt.api, self.post(asked).await?);
        // Some servers refuse a field that they do not know, and the buyer did not send this one.
        if matches!(answer.status().as_u16(), 400 | 422) && self.prompt.forgo_usage() {
            answer = self.post(asked).await?;
        }
        let (head, body) = answer.into_parts();
        let is_stream = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if head.status.is_success() && is_stream {
            return Ok(self.relay(body, deadline).await?);
        }
        let body = timeout_at(deadline, axum::body::to_bytes(body, MAX_BYTES))
            .await
            .map_err(|_| outbound::timed_out())?;
        let body = body.map_err(|_| outbound::failed())?;
        let answer =
            serde_json::from_slice::<Value>(&body).ok().filter(|answer| api.is_answer(answer));
        let Some(answer) = answer.filter(|_| head.status.is_success()) else {
            return Err(Refused(failure(head.status, body).into()));
        };
        self.usage = api
            .usage(&answer["usage"])
            .unwrap_or_else(|| self.prompt.estimate(api.written(&answer)));
        self.finish(JSON, &body).await?;
        self.buyer.answer(self.response(JSON, body.into()));
        Ok(())
    }

    pub fn headers<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'static str, &'a str)> {
        let all = [
            ("content-type", kind),
            (CALL, if let Billing::Credit(call, _) = &self.billing { &call.id } else { "" }),
            (WITHHELD, &self.prompt.withheld),
            // nginx would hold a stream back until its buffer is full.
            ("x-accel-buffering", if kind == JSON { "" } else { "no" }),
        ];
        all.into_iter().filter(|(_, value)| !value.is_empty())
    }

    pub fn response(&self, kind: &str, body: Body) -> Response {
        self.marked((AppendHeaders(self.headers(kind)), body).into_response())
    }

    fn marked(&self, response: Response) -> Response {
        match &self.billing {
            Billing::Credit(_, payment) => marked(payment.as_ref(), response),
            Billing::Maximum(_) => response,
        }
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
