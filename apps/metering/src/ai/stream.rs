//! Relays a streamed completion. It is read to its end even if the buyer leaves, since the usage
//! comes last.

use std::{collections::BTreeMap, time::Duration};

use axum::body::{Body, Bytes};
use farebox_kit::{ApiError, outbound};
use farebox_plane::rail::MAX_ANSWER_BYTES;
use http_body_util::{
    BodyExt, Limited,
    channel::{Channel, Sender},
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    answer::{MAX_BYTES, Running},
    events::{Event, Splitter},
    prompt::{reported, written},
};
use crate::{MeteredRequest, call::Usage};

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
    /// The other end, until the answer's head is sent.
    unsent: Option<Channel<Bytes, ApiError>>,
    copy: Vec<u8>,
    deadline: Instant,
}

/// How a stream ended.
enum End {
    Whole,
    /// With this error event.
    Failed(String),
    CutOff,
}

/// What the chunks so far add up to.
#[derive(Default)]
struct Progress {
    output_bytes: usize,
    reported: Option<Usage>,
    /// Whether each choice has given its reason for finishing.
    finished: BTreeMap<u64, bool>,
    stored_at: Option<Instant>,
}

impl Progress {
    fn add(&mut self, chunk: &Value) {
        let bytes = written(chunk);
        self.output_bytes += bytes;
        // A count that more text has followed is no longer the whole of it.
        self.reported = reported(chunk).or(self.reported.filter(|_| bytes == 0));
        for choice in choices(chunk) {
            let index = choice["index"].as_u64().unwrap_or(0);
            *self.finished.entry(index).or_default() |= finish_reason(choice).is_some();
        }
    }

    /// A stream may leave out its `[DONE]` only if every choice has finished.
    fn at_close(&self) -> End {
        let finished = !self.finished.is_empty() && self.finished.values().all(|done| *done);
        if finished { End::Whole } else { End::CutOff }
    }
}

fn choices(chunk: &Value) -> impl Iterator<Item = &Value> {
    chunk["choices"].as_array().into_iter().flatten()
}

fn finish_reason(choice: &Value) -> Option<&str> {
    choice["finish_reason"].as_str().filter(|reason| !reason.is_empty())
}

fn is_failure(chunk: &Value) -> bool {
    !chunk["error"].is_null()
        || chunk["object"] == "error"
        || choices(chunk).any(|choice| finish_reason(choice) == Some("error"))
}

impl Outlet {
    fn copy(&mut self, data: &str) -> Bytes {
        let event = Bytes::from(format!("data: {}\n\n", data.replace('\n', "\ndata: ")));
        if self.copy.len() <= MAX_ANSWER_BYTES {
            self.copy.extend_from_slice(&event);
        }
        event
    }

    async fn send(&mut self, event: Bytes) {
        let Some(sink) = &mut self.sink else { return };
        if !matches!(
            timeout_at(self.deadline.min(Instant::now() + MAX_STALL), sink.send_data(event)).await,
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
        order: &mut MeteredRequest,
        deadline: Instant,
    ) -> Result<(), ApiError> {
        let (sink, body) = Channel::new(16);
        let mut outlet =
            Outlet { sink: Some(sink), unsent: Some(body), copy: Vec::new(), deadline };
        let mut progress = Progress::default();
        let end = self.pass_on(source, order, &mut outlet, &mut progress).await;
        if outlet.unsent.is_some() {
            return Err(outbound::failed());
        }
        let done = outlet.copy(DONE);
        let recorded = match end {
            End::Whole => self.finish(EVENTS, &outlet.copy).await,
            _ if progress.output_bytes > 0 => self.finish(EVENTS, &[]).await,
            _ => self.meter.store.cancel(self.call.id.clone()).await,
        };
        match (end, recorded) {
            (End::Whole, Ok(())) => outlet.send(done).await,
            (End::Failed(error), _) => {
                let event = outlet.copy(&error);
                outlet.send(event).await;
            }
            _ => outlet.break_off(),
        }
        Ok(())
    }

    async fn pass_on(
        &mut self,
        source: Body,
        order: &mut MeteredRequest,
        outlet: &mut Outlet,
        progress: &mut Progress,
    ) -> End {
        let (mut source, mut splitter) = (Limited::new(source, MAX_BYTES), Splitter::default());
        loop {
            let (events, is_last) = match timeout_at(outlet.deadline, source.frame()).await {
                Ok(Some(Ok(frame))) => {
                    (splitter.feed(&frame.into_data().unwrap_or_default()), false)
                }
                // Some servers leave out the blank line after their last event.
                Ok(None) => (splitter.feed(b"\n"), true),
                _ => return End::CutOff,
            };
            for event in events {
                let event = match event {
                    Event::Comment(text) => Bytes::from(format!(": {text}\n\n")),
                    Event::Data { text, is_error } => {
                        match self.take_in(&text, is_error, progress).await {
                            Ok(true) => outlet.copy(&text),
                            Ok(false) => continue,
                            Err(end) => return end,
                        }
                    }
                };
                if let Some(body) = outlet.unsent.take() {
                    order.answer(self.response(EVENTS, Body::new(body)));
                }
                outlet.send(event).await;
            }
            if is_last {
                return progress.at_close();
            }
        }
    }

    /// Counts an event, and says whether it is for the buyer. The error is the stream's end.
    async fn take_in(
        &mut self,
        text: &str,
        is_error: bool,
        progress: &mut Progress,
    ) -> Result<bool, End> {
        if text.trim() == DONE {
            return Err(if progress.finished.is_empty() { End::CutOff } else { End::Whole });
        }
        let chunk: Value = serde_json::from_str(text).unwrap_or_default();
        if is_error || is_failure(&chunk) {
            // Clients know a failure by this member.
            let named = chunk["error"].is_null().then(|| json!({"error": {"message": text}}));
            return Err(End::Failed(named.map_or(text.into(), |error| error.to_string())));
        }
        progress.add(&chunk);
        self.call.usage =
            progress.reported.unwrap_or_else(|| self.prompt.estimate(progress.output_bytes));
        if progress.output_bytes > self.prompt.max_output_tokens as usize * MAX_BYTES_PER_TOKEN {
            return Err(End::CutOff);
        }
        if progress.output_bytes > 0
            && progress.stored_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_EVERY)
        {
            self.meter.store.update(self.call.clone()).await.map_err(|_| End::CutOff)?;
            progress.stored_at = Some(Instant::now());
        }
        let only_usage = chunk["usage"].is_object() && chunk["choices"][0].is_null();
        Ok(self.prompt.wants_usage || !only_usage)
    }
}
