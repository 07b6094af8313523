//! The rail on the plane.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::Context;
use farebox_plane::{
    Rail, Unavailable,
    rail::{Caller, CompleteReply, CompleteRequest, Outcome, SettleRequest},
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{backend::Backend, flow::Flow, limits::Limits, store::Store};

/// A running rail.
pub struct RailService {
    pub(crate) flow: Arc<Flow>,
}

impl RailService {
    /// Takes over what the last run left open, and reconciles until the context stops.
    pub async fn start(
        store: Arc<dyn Store>,
        backends: Vec<Arc<dyn Backend>>,
        context: &Context,
    ) -> Result<Self, Unavailable> {
        let flow = Arc::new(Flow {
            store,
            backends,
            lending: Default::default(),
            limits: Limits::new(&context.config.x402),
            context: context.clone(),
        });
        flow.take_over().await?;
        context.tasks.spawn(flow.clone().reconcile_until_stopped());
        Ok(Self { flow })
    }
}

#[async_trait]
impl Rail for RailService {
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable> {
        let gone = CancellationToken::new();
        if request.payment.is_none() {
            return Ok(self.flow.answer(caller, request, gone).await);
        }
        let _waiting = gone.clone().drop_guard();
        let (flow, (reply, outcome)) = (self.flow.clone(), oneshot::channel());
        // In a task of its own, so that a caller who goes away cannot cancel it halfway.
        self.flow.context.tasks.spawn(async move {
            if let Err(Outcome::Receipt(unheard)) =
                reply.send(flow.answer(caller, request, gone).await)
            {
                let (settlement_id, attempt) = (unheard.settlement_id, unheard.attempt);
                let _ = flow
                    .complete(CompleteRequest { settlement_id, attempt, ..Default::default() })
                    .await;
            }
        });
        outcome.await.map_err(|error| Unavailable::new("x402", error))
    }

    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        let flow = self.flow.clone();
        let completed = self.flow.context.tasks.spawn(async move { flow.complete(report).await });
        completed.await.map_err(|error| Unavailable::new("x402", error))?
    }
}
