//! Relays a streamed answer. It is read to its end even if the buyer leaves, since the usage
//! comes last.

use std::time::Duration;

use axum::body::{Body, Bytes};
use farebox_kit::{ApiError, outbound};
use farebox_plane::rail::MAX_ANSWER_BYTES;
use http_body_util::{
    BodyExt, Limited,
    channel::{Channel, Sender},
};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{
    Api,
    answer::{MAX_BYTES, Running},
    billing::Billing,
    errors,
    events::{Event, Splitter},
    tally::{self, Tally},
};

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
    api: Api,
    sink: Sender<Bytes, ApiError>,
    /// The other end, until the answer's head is sent.
    unsent: Option<Channel<Bytes, ApiError>>,
    has_buyer_left: bool,
    copy: Vec<u8>,
    deadline: Instant,
}

/// How a stream ended.
enum End {
    /// With the name and the data of its last event.
    Whole(String, String),
    Failed(String, String),
    CutOff,
}

impl Outlet {
    fn copy(&mut self, name: &str, data: &str) -> Bytes {
        // A chat's events have no names, and its clients skip one that has.
        let name = if name.is_empty() || self.api == Api::Chat {
            String::new()
        } else {
            format!("event: {name}\n")
        };
        let event = Bytes::from(format!("{name}data: {}\n\n", data.replace('\n', "\ndata: ")));
        if self.copy.len() <= MAX_ANSWER_BYTES {
            self.copy.extend_from_slice(&event);
        }
        event
    }

    async fn send(&mut self, event: Bytes) {
        if !self.has_buyer_left {
            let sent = timeout_at(
                self.deadline.min(Instant::now() + MAX_STALL),
                self.sink.send_data(event),
            );
            self.has_buyer_left = !matches!(sent.await, Ok(Ok(())));
        }
    }
}

impl Running<'_> {
    /// An error means that nothing was relayed.
    pub async fn relay(&mut self, source: Body, deadline: Instant) -> Result<(), ApiError> {
        let (api, (sink, body)) = (self.prompt.api, Channel::new(16));
        let mut outlet = Outlet {
            api,
            sink,
            unsent: Some(body),
            has_buyer_left: false,
            copy: Vec::new(),
            deadline,
        };
        let mut tally = Tally::new(api);
        let end = self.pass_on(source, &mut outlet, &mut tally).await;
        if outlet.unsent.is_some() {
            return Err(outbound::failed());
        }
        let last = match &end {
            End::Whole(name, data) | End::Failed(name, data) => Some(outlet.copy(name, data)),
            // A body that breaks off is never charged, and this one has been of use.
            End::CutOff if matches!(self.billing, Billing::Maximum(_)) => {
                Some(outlet.copy("error", &errors::event(api, "the model's answer broke off")))
            }
            End::CutOff => None,
        };
        let recorded = match end {
            End::Whole(..) => self.finish(EVENTS, &outlet.copy).await,
            _ if tally.output_bytes > 0 => self.finish(EVENTS, &[]).await,
            _ => self.cancel().await,
        };
        match last.filter(|_| recorded.is_ok() || matches!(end, End::Failed(..))) {
            Some(last) => outlet.send(last).await,
            None => outlet.has_buyer_left = true,
        }
        if outlet.has_buyer_left && !matches!(self.billing, Billing::Maximum(_)) {
            outlet.sink.abort(outbound::failed());
        }
        Ok(())
    }

    async fn pass_on(&mut self, source: Body, outlet: &mut Outlet, tally: &mut Tally) -> End {
        let (mut source, mut splitter) = (Limited::new(source, MAX_BYTES), Splitter::default());
        let mut stored_at = None::<Instant>;
        loop {
            let (events, is_closed) = match timeout_at(outlet.deadline, source.frame()).await {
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
                    Event::Data { name, text } => match self.take_in(&name, &text, tally) {
                        Ok(true) => outlet.copy(&name, &text),
                        Ok(false) => continue,
                        Err(end) => return end,
                    },
                };
                if tally.output_bytes > 0
                    && stored_at.is_none_or(|at| at.elapsed() >= CHECKPOINT_EVERY)
                {
                    if self.checkpoint().await.is_err() {
                        return End::CutOff;
                    }
                    stored_at = Some(Instant::now());
                }
                if let Some(body) = outlet.unsent.take() {
                    self.buyer.answer(self.response(EVENTS, Body::new(body)));
                }
                outlet.send(event).await;
            }
            if is_closed {
                return if tally.has_finished() {
                    End::Whole(String::new(), DONE.into())
                } else {
                    End::CutOff
                };
            }
        }
    }

    /// Counts an event, and says whether it is for the buyer. The error is the stream's end.
    fn take_in(&mut self, name: &str, text: &str, tally: &mut Tally) -> Result<bool, End> {
        if text.trim() == DONE {
            return Err(if tally.has_choices() {
                End::Whole(String::new(), DONE.into())
            } else {
                End::CutOff
            });
        }
        let event: Value = serde_json::from_str(text).unwrap_or_default();
        if name == "error" || tally::is_failure(&event) {
            // Clients know a failure by one of these members.
            return Err(match event["error"].is_null() && event["type"] != "response.failed" {
                true => End::Failed("error".into(), errors::event(self.prompt.api, text)),
                false => End::Failed(name.into(), text.into()),
            });
        }
        tally.add(&event);
        self.usage = tally.reported.unwrap_or_else(|| self.prompt.estimate(tally.output_bytes));
        if tally.output_bytes > self.prompt.max_output_tokens as usize * MAX_BYTES_PER_TOKEN {
            return Err(End::CutOff);
        }
        if tally::is_last(&event) {
            return Err(End::Whole(name.into(), text.into()));
        }
        let only_usage = self.prompt.api == Api::Chat
            && event["usage"].is_object()
            && event["choices"][0].is_null();
        Ok(self.prompt.wants_usage || !only_usage)
    }
}
