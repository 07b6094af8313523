//! Relays a streamed completion. It is read to its end even if the buyer leaves, since the usage
//! comes last.

use std::time::Duration;

use axum::body::{Body, Bytes};
use farebox_kit::{ApiError, outbound};
use farebox_plane::rail::MAX_ANSWER_BYTES;
use futures_util::StreamExt;
use http_body_util::{
    Limited,
    channel::{Channel, Sender},
};
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tokio::time::{Instant, timeout_at};

use super::{
    answer::{MAX_BYTES, Running},
    prompt::{reported, written},
};
use crate::Order;

const EVENTS: &str = "text/event-stream";
const DONE: &str = "[DONE]";
/// How often the usage so far is stored. A crash bills that much.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// Far more than any text averages. A stream past it has ignored its limit, and is cut.
const MAX_BYTES_PER_TOKEN: usize = 32;
/// A buyer who reads nothing for this long has left.
const MAX_STALL: Duration = Duration::from_secs(30);

/// The buyer's end of the stream, and a copy of what has gone into it.
struct Outlet {
    sink: Option<Sender<Bytes, ApiError>>,
    copy: Vec<u8>,
}

impl Outlet {
    fn copy(&mut self, data: &str) -> Bytes {
        let event = Bytes::from(format!("data: {}\n\n", data.replace('\n', "\ndata: ")));
        if self.copy.len() <= MAX_ANSWER_BYTES {
            self.copy.extend_from_slice(&event);
        }
        event
    }

    async fn send(&mut self, event: Bytes, deadline: Instant) {
        let Some(sink) = &mut self.sink else { return };
        if !matches!(
            timeout_at(deadline.min(Instant::now() + MAX_STALL), sink.send_data(event)).await,
            Ok(Ok(()))
        ) {
            self.break_off();
        }
    }

    fn break_off(&mut self) {
        self.sink.take().into_iter().for_each(|sink| sink.abort(outbound::failed()));
    }
}

impl Running<'_> {
    /// An error means that nothing was relayed.
    pub async fn relay(
        &mut self,
        source: Body,
        order: &mut Order,
        deadline: Instant,
    ) -> Result<(), ApiError> {
        let mut events = SseStream::new(Body::new(Limited::new(source, MAX_BYTES)));
        let (sink, body) = Channel::new(16);
        let (mut outlet, mut body) = (Outlet { sink: Some(sink), copy: Vec::new() }, Some(body));
        let (mut output_bytes, mut told, mut checkpoint) = (0, None, Instant::now());
        let whole = loop {
            let data = match timeout_at(deadline, events.next()).await {
                Ok(Some(Ok(Sse { data: Some(data), .. }))) if data.trim() != DONE => data,
                Ok(Some(Ok(Sse { data: None, .. }))) => continue,
                Ok(Some(Ok(_)) | None) => break true,
                _ => break false,
            };
            let chunk: Value = serde_json::from_str(&data).unwrap_or_default();
            if body.is_some() && !chunk["error"].is_null() {
                break false;
            }
            output_bytes += written(&chunk);
            // A count that more text has followed is no longer the whole of it.
            told = reported(&chunk).or(told.filter(|_| written(&chunk) == 0));
            self.call.usage = told.unwrap_or_else(|| self.prompt.estimate(output_bytes));
            if output_bytes > self.prompt.max_output_tokens as usize * MAX_BYTES_PER_TOKEN {
                break false;
            }
            if checkpoint <= Instant::now() {
                if self.meter.store.update(self.call.clone()).await.is_err() {
                    break false;
                }
                checkpoint = Instant::now() + CHECKPOINT_EVERY;
            }
            body.take()
                .into_iter()
                .for_each(|body| order.answer(self.response(EVENTS, Body::new(body))));
            let only_usage = chunk["usage"].is_object() && chunk["choices"][0].is_null();
            if self.prompt.wants_usage || !only_usage {
                let event = outlet.copy(&data);
                outlet.send(event, deadline).await;
            }
        };
        if body.is_some() {
            return Err(outbound::failed());
        }
        let done = outlet.copy(DONE);
        match self.finish(EVENTS, if whole { &outlet.copy } else { &[] }).await {
            Ok(()) if whole => outlet.send(done, deadline).await,
            _ => outlet.break_off(),
        }
        Ok(())
    }
}
