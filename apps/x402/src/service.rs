//! The rail on the plane.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{Context, finish};
use farebox_plane::{
    Rail, Unavailable,
    rail::{
        Caller, CompleteReply, CompleteRequest, Outcome, PaidBillsReply, Receipt, SettleRequest,
    },
    trace,
};
use tokio_util::sync::CancellationToken;

use crate::{
    backend::{Backend, StripeBackend},
    flow::Flow,
    keys::Keyring,
    limits::Limits,
    store::Store,
};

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
        Self::start_with(store, backends, None, None, context).await
    }

    /// The same, with what the dialects other than plain x402 need.
    pub(crate) async fn start_with(
        store: Arc<dyn Store>,
        backends: Vec<Arc<dyn Backend>>,
        keys: Option<Keyring>,
        stripe: Option<Arc<StripeBackend>>,
        context: &Context,
    ) -> Result<Self, Unavailable> {
        let flow = Arc::new(Flow {
            store,
            backends,
            lending: Default::default(),
            limits: Limits::new(&context.config),
            pace: Default::default(),
            keys,
            stripe,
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
        if request.payment.is_none() {
            return Ok(self.flow.answer(caller, request, None).await);
        }
        let (flow, gone) = (self.flow.clone(), CancellationToken::new());
        let waiting = gone.clone();
        let answer = Box::pin(async move { flow.answer(caller, request, Some(gone)).await });
        // A caller who goes away cannot cancel it halfway, and serves nobody.
        let orphaned = |answer| {
            waiting.cancel();
            let flow = self.flow.clone();
            async move {
                if let Outcome::Receipt(Receipt { settlement_id, attempt, .. }) = answer.await {
                    let failed = CompleteRequest { settlement_id, attempt, ..Default::default() };
                    let _ = flow.complete(failed).await;
                }
            }
        };
        Ok(trace::step("settle", finish::regardless(&self.flow.context.tasks, answer, orphaned))
            .await)
    }

    async fn paid_bills(&self) -> Result<PaidBillsReply, Unavailable> {
        self.flow.paid_bills().await
    }

    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        let flow = self.flow.clone();
        let complete = Box::pin(async move { flow.complete(report).await });
        trace::step("complete", finish::regardless(&self.flow.context.tasks, complete, |rest| rest))
            .await
    }
}
