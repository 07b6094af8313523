//! The rail on the plane.

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{Context, finish};
use farebox_plane::{
    Rail, Unavailable,
    rail::{Caller, CompleteReply, CompleteRequest, Outcome, PaidBillsReply, SettleRequest},
    trace,
};
use tokio_util::sync::CancellationToken;

use super::{Flow, WaysToPay};
use crate::store::Store;

/// A running rail.
pub struct RailService {
    pub(crate) flow: Arc<Flow>,
}

impl RailService {
    /// Takes over what the last run left open, and reconciles until the context stops.
    pub async fn start(
        store: Arc<dyn Store>,
        ways: WaysToPay,
        context: &Context,
    ) -> Result<Self, Unavailable> {
        let flow = Arc::new(Flow::new(store, ways, context));
        flow.take_over().await?;
        context.tasks.spawn(flow.clone().reconcile_until_stopped());
        Ok(Self { flow })
    }
}

#[async_trait]
impl Rail for RailService {
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable> {
        if request.payment.is_none() {
            return Ok(self.flow.answer_unpaid(caller, request).await);
        }
        let (flow, gone) = (self.flow.clone(), CancellationToken::new());
        let waiting = gone.clone();
        let answer = Box::pin(async move { flow.answer(caller, request, gone).await });
        // If the caller goes away, the flow still runs to its end, and gives up its lease.
        let orphaned = |answer| {
            waiting.cancel();
            let flow = self.flow.clone();
            async move {
                if let Outcome::Receipt(receipt) = answer.await {
                    // If this fails, the lease lapses by itself.
                    let _ = flow.take_back(&receipt).await;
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
        self.complete_for(None, report).await
    }
}

impl RailService {
    /// With a `payee`, a report about another org's payment changes nothing.
    pub(crate) async fn complete_for(
        &self,
        payee: Option<String>,
        report: CompleteRequest,
    ) -> Result<CompleteReply, Unavailable> {
        let flow = self.flow.clone();
        let complete = Box::pin(async move { flow.complete(payee.as_deref(), report).await });
        trace::step("complete", finish::regardless(&self.flow.context.tasks, complete, |rest| rest))
            .await
    }
}
