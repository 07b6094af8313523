//! Watches an answer's body on its way to the buyer, and tells how it ended.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, ready},
};

use axum::{
    body::{Body, Bytes},
    http::{StatusCode, header},
    response::Response,
};
use http_body::{Frame, SizeHint};
use tokio::sync::oneshot;

/// What became of a body.
pub enum Ending {
    /// It ended, or the buyer hung up.
    Over { was_read: bool },
    /// It is still being sent, and the watcher has stopped waiting for its end.
    Flowing,
    /// Its source broke it off. The buyer hears of that once this is dropped.
    Broken(oneshot::Sender<()>),
}

#[derive(Default)]
struct Signals {
    /// The body is waiting for its source, and not for the buyer.
    silent: AtomicBool,
    /// The next frame ends the watch.
    overdue: AtomicBool,
}

/// Goes with the answer. If it is dropped on the way, the buyer has hung up.
pub struct Probe {
    ending: Option<oneshot::Sender<Ending>>,
    signals: Arc<Signals>,
    was_read: bool,
}

/// Stays with the task that reports the delivery.
pub struct Watcher {
    ending: oneshot::Receiver<Ending>,
    signals: Arc<Signals>,
}

pub fn pair() -> (Probe, Watcher) {
    let ((sender, ending), signals) = (oneshot::channel(), Arc::<Signals>::default());
    let probe = Probe { ending: Some(sender), signals: signals.clone(), was_read: false };
    (probe, Watcher { ending, signals })
}

impl Watcher {
    /// It is safe to cancel, and must not be called again once it has returned.
    pub async fn ending(&mut self) -> Ending {
        (&mut self.ending).await.unwrap_or(Ending::Over { was_read: true })
    }

    /// Settles for the next frame in place of the end. False if the body is flowing already.
    pub fn await_next_frame(&self) -> bool {
        self.signals.overdue.store(true, SeqCst);
        self.signals.silent.load(SeqCst)
    }
}

impl Probe {
    pub fn watch(self, response: Response) -> Response {
        let bodiless =
            matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let declared = response.headers().get(header::CONTENT_LENGTH).filter(|_| !bodiless);
        let owed_bytes = declared.and_then(|text| text.to_str().ok()?.parse().ok()).unwrap_or(0);
        response.map(|body| Body::new(Watched { body, probe: self, owed_bytes, broken: None }))
    }

    fn tell(&mut self, ending: Ending) {
        if let Some(watcher) = self.ending.take() {
            let _ = watcher.send(ending);
        }
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.tell(match std::thread::panicking() {
            true => Ending::Broken(oneshot::channel().0),
            false => Ending::Over { was_read: self.was_read },
        });
    }
}

struct Watched {
    body: Body,
    probe: Probe,
    /// What is still to come of the length that the head declared.
    owed_bytes: u64,
    /// An error is held back until it is on record, so that the buyer's retry costs nothing.
    broken: Option<(axum::Error, oneshot::Receiver<()>)>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if let Some((_, recorded)) = &mut self.broken {
            let _ = ready!(Pin::new(recorded).poll(cx));
            return Poll::Ready(self.broken.take().map(|(error, _)| Err(error)));
        }
        self.probe.was_read = true;
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.probe.signals.silent.store(polled.is_pending(), SeqCst);
        let error = match ready!(polled) {
            Some(Ok(frame)) => {
                let sent_bytes = frame.data_ref().map_or(0, Bytes::len);
                self.owed_bytes = self.owed_bytes.saturating_sub(sent_bytes as u64);
                if self.probe.signals.overdue.load(SeqCst) {
                    self.probe.tell(Ending::Flowing);
                }
                return Poll::Ready(Some(Ok(frame)));
            }
            None if self.owed_bytes == 0 => {
                self.probe.tell(Ending::Over { was_read: true });
                return Poll::Ready(None);
            }
            None => axum::Error::new("the body is shorter than its Content-Length"),
            Some(Err(error)) => error,
        };
        let (held, recorded) = oneshot::channel();
        self.probe.tell(Ending::Broken(held));
        self.broken = Some((error, recorded));
        self.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.owed_bytes == 0 && self.broken.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match self.body.size_hint() {
            // The server would refuse such a body unread, and that would look like a hang-up.
            hint if hint.upper().is_some_and(|size| size < self.owed_bytes) => SizeHint::default(),
            hint => hint,
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;
    use futures_util::{FutureExt, StreamExt, stream};
    use http_body_util::BodyExt;

    use super::*;

    fn watched(response: impl IntoResponse) -> (Body, Watcher) {
        let (probe, watcher) = pair();
        (probe.watch(response.into_response()).into_body(), watcher)
    }

    #[tokio::test]
    async fn a_body_that_errs_or_falls_short_is_broken_and_the_buyer_hears_of_it_last() {
        let erring = Body::from_stream(stream::iter([Ok("part"), Err("reset")])).into_response();
        let short = ([(header::CONTENT_LENGTH, "9")], "part").into_response();
        for response in [erring, short] {
            let (body, mut watcher) = watched(response);
            let mut read = Box::pin(body.collect());
            assert!((&mut read).now_or_never().is_none());
            assert!(matches!(watcher.ending().await, Ending::Broken(_)));
            assert!(read.await.is_err());
        }
    }

    #[tokio::test]
    async fn a_body_that_panics_is_broken() {
        let source = stream::once(async { panic!("in the handler's stream") });
        let (body, mut watcher) = watched(Body::from_stream(source.map(Ok::<Bytes, axum::Error>)));
        assert!(tokio::spawn(body.collect()).await.is_err());
        assert!(matches!(watcher.ending().await, Ending::Broken(_)));
    }

    #[tokio::test]
    async fn a_hang_up_or_a_status_without_a_body_is_no_break() {
        let (body, mut watcher) = watched("unread");
        drop(body);
        assert!(matches!(watcher.ending().await, Ending::Over { was_read: false }));
        let (body, mut watcher) =
            watched((StatusCode::NOT_MODIFIED, [(header::CONTENT_LENGTH, "9")]));
        body.collect().await.unwrap();
        assert!(matches!(watcher.ending().await, Ending::Over { .. }));
    }
}
