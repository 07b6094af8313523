//! Gathers calls that arrive together into one, so that they share statements and wake-ups.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use metrics::Gauge;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Db, MAX_QUEUED, Schema, StoreError, queue_depth};

type Calls<I, O> = Vec<(I, oneshot::Sender<Result<O, StoreError>>)>;
type Apply<I, O> = dyn Fn(Vec<I>) -> BoxFuture<'static, Result<Vec<O>, StoreError>> + Send + Sync;

/// One batch runs at a time, and the next holds all that came meanwhile.
pub struct Batcher<I, O>(Arc<Shared<I, O>>);

struct Shared<I, O> {
    /// None while no task is working through it.
    queue: Mutex<Option<Calls<I, O>>>,
    apply: Box<Apply<I, O>>,
    schema: Schema,
    depth: Gauge,
}

impl<I: Send + 'static, O: Send + 'static> Batcher<I, O> {
    /// `apply` gives an output for each input, in order. The queue counts as the app `caller`'s.
    pub fn new<F>(
        db: &Db,
        caller: &'static str,
        apply: impl Fn(Db, Vec<I>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Vec<O>, StoreError>> + Send + 'static,
    {
        let (db, schema) = (db.clone(), db.schema);
        let apply: Box<Apply<I, O>> = Box::new(move |inputs| Box::pin(apply(db.clone(), inputs)));
        Self(Arc::new(Shared {
            queue: Mutex::default(),
            apply,
            schema,
            depth: queue_depth(caller),
        }))
    }

    /// Once it is queued, the input is applied even if the caller goes.
    pub async fn call(&self, input: I) -> Result<O, StoreError> {
        let (reply, answer) = oneshot::channel();
        match &mut *self.0.queue.lock() {
            Some(queue) if queue.len() >= MAX_QUEUED => {
                return Err(self.0.schema.error("the queue is full"));
            }
            Some(queue) => queue.push((input, reply)),
            idle => {
                *idle = Some(vec![(input, reply)]);
                tokio::spawn(self.0.clone().work());
            }
        }
        self.0.depth.increment(1);
        answer.await.map_err(|_| self.0.schema.error("the batch was lost"))?
    }
}

impl<I, O> Shared<I, O> {
    fn next(&self) -> Option<Calls<I, O>> {
        let mut queue = self.queue.lock();
        queue.take_if(|waiting| waiting.is_empty());
        queue.as_mut().map(std::mem::take)
    }

    async fn work(self: Arc<Self>) {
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
