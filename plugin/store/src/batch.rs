//! Gathers calls that arrive together into one, so that they share statements and wake-ups.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Db, MAX_QUEUED, Schema, StoreError, queue_depth};

type Calls<I, O> = Vec<(I, oneshot::Sender<Result<O, StoreError>>)>;
type Apply<I, O> = dyn Fn(Vec<I>) -> BoxFuture<'static, Result<Vec<O>, StoreError>> + Send + Sync;

/// How long a further lane waits for more calls. A near database has answered by then, and the busy
/// lane takes them.
const GATHER_FOR: Duration = Duration::from_millis(2);

/// Each lane runs one batch at a time, and its next holds all that came meanwhile.
pub struct Batcher<I, O>(Arc<Shared<I, O>>);

struct Queue<I, O> {
    calls: Calls<I, O>,
    /// How many lanes are at work.
    busy: usize,
}

struct Shared<I, O> {
    queue: Mutex<Queue<I, O>>,
    lanes: usize,
    apply: Box<Apply<I, O>>,
    schema: Schema,
    depth: Gauge,
}

impl<I: Send + 'static, O: Send + 'static> Batcher<I, O> {
    /// `apply` gives an output for each input, in order. The queue counts as the app `caller`'s.
    /// Batches keep their order only if there is one lane.
    pub fn new<F>(
        db: &Db,
        caller: &'static str,
        lanes: usize,
        apply: impl Fn(Db, Vec<I>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<O>, StoreError>> + Send + 'static,
    {
        let (db, schema) = (db.clone(), db.schema);
        let apply: Box<Apply<I, O>> = Box::new(move |inputs| Box::pin(apply(db.clone(), inputs)));
        Self(Arc::new(Shared {
            queue: Mutex::new(Queue { calls: Vec::new(), busy: 0 }),
            lanes,
            apply,
            schema,
            depth: queue_depth(caller),
        }))
    }

    /// Once it is queued, the input is applied even if the caller goes.
    pub async fn call(&self, input: I) -> Result<O, StoreError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut queue = self.0.queue.lock();
            if queue.calls.len() >= MAX_QUEUED {
                return Err(self.0.schema.error("the queue is full"));
            }
            queue.calls.push((input, reply));
            // A call that joins others is taken along with them.
            if queue.calls.len() == 1 && queue.busy < self.0.lanes {
                tokio::spawn(self.0.clone().work(queue.busy > 0));
                queue.busy += 1;
            }
        }
        self.0.depth.increment(1);
        answer.await.map_err(|_| self.0.schema.error("the batch was lost"))?
    }
}

impl<I, O> Shared<I, O> {
    fn next(&self) -> Option<Calls<I, O>> {
        let mut queue = self.queue.lock();
        if queue.calls.is_empty() {
            queue.busy -= 1;
            return None;
        }
        Some(std::mem::take(&mut queue.calls))
    }

    async fn work(self: Arc<Self>, is_further_lane: bool) {
        if is_further_lane {
            tokio::time::sleep(GATHER_FOR).await;
        }
        while let Some(batch) = self.next() {
            let (inputs, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let applied = (self.apply)(inputs).await;
            self.depth.decrement(replies.len() as f64);
            match applied {
                Ok(outputs) => replies
                    .into_iter()
                    .zip(outputs)
                    .for_each(|(reply, output)| drop(reply.send(Ok(output)))),
                Err(error) => {
                    replies.into_iter().for_each(|reply| drop(reply.send(Err(error.clone()))))
                }
            }
        }
    }
}
