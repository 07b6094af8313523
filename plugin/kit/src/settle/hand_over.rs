//! The moment when the server starts to write an answer. A delivery is recorded after it.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    response::Response,
};
use http_body::{Frame, SizeHint};
use tokio_util::sync::{CancellationToken, DropGuard};

/// A buyer who will not take the answer cannot hold back the report for longer than this.
const LIMIT: Duration = Duration::from_millis(250);

/// Links an answer to the task that reports its delivery.
#[derive(Clone, Default)]
pub struct HandOver(CancellationToken);

impl HandOver {
    pub fn watch(&self, response: Response) -> Response {
        let untaken = Some(self.0.clone().drop_guard());
        response.map(|body| Body::new(Watched { body, untaken }))
    }

    /// Waits until the server starts to write the watched answer, or discards it.
    pub async fn taken(&self) {
        let _ = tokio::time::timeout(LIMIT, self.0.cancelled()).await;
    }
}

struct Watched {
    body: Body,
    untaken: Option<DropGuard>,
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        self.untaken = None;
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
