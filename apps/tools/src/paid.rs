//! The x402 MCP dialect: from `_meta` to the flow, and from its outcome to a tool result.

use std::sync::Arc;

use axum::http::request::Parts;
use farebox_kit::{
    ApiError, Principal, identity, limits, outbound,
    settle::{Admission, HandOver, Lease},
};
use farebox_plane::{
    FindToolReply, Unavailable,
    rail::{Answer, Caller, Challenge, MAX_ANSWER_BYTES, Replay, SettleRequest},
    tool_url,
};
use farebox_wire::x402::encode_header;
use rmcp::model::{CallToolResult, MetaObject};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use crate::Tools;

const PAYMENT: &str = "x402/payment";
const PAYMENT_RESPONSE: &str = "x402/payment-response";
const SETTLEMENT: &str = "farebox/settlement";

/// A call to a listed tool.
pub struct Call {
    pub tool: FindToolReply,
    pub arguments: Map<String, Value>,
    pub meta: MetaObject,
    pub head: Parts,
    /// Its place among the calls to upstreams.
    pub place: Arc<limits::Call>,
}

impl Tools {
    /// Checks the arguments, asks the rail, and runs the tool if it is paid for or free.
    pub async fn sell(self: &Arc<Self>, call: Call) -> Result<CallToolResult, ApiError> {
        let entry = call.tool.entry.clone().unwrap_or_default();
        let tool = entry.tool.unwrap_or_default();
        let mut canonical = Value::Object(call.arguments.clone());
        canonical.sort_all_objects();
        let payment = call.meta.0.get(PAYMENT).filter(|payment| !payment.is_null());
        let request = SettleRequest {
            resource: entry.listing,
            method: "tools/call".into(),
            url: tool_url(&tool.name),
            body_digest: Sha256::digest(canonical.to_string()).to_vec(),
            payment: payment.map(|payment| encode_header(&payment.to_string())),
            client: identity::client(&call.head.headers, true),
            ..SettleRequest::default()
        };
        let caller = self.context.limits.caller(&call.head.headers);
        self.schemas.check(&caller, tool.input_schema, canonical).await?;

        let (place, has_payment) = (call.place.clone(), request.payment.is_some());
        let sale = async {
            let (buyer, answer) = oneshot::channel();
            // In a task of its own, so that hanging up neither strands a payment nor makes a call free.
            self.context.tasks.spawn(self.clone().admit_and_run(call, request, buyer));
            answer.await.map_err(|_| outbound::failed())
        };
        if has_payment { place.reserve_for(sale).await? } else { sale.await }
    }

    async fn admit_and_run(
        self: Arc<Self>,
        call: Call,
        request: SettleRequest,
        buyer: oneshot::Sender<CallToolResult>,
    ) {
        let caller = call
            .head
            .extensions
            .get::<Principal>()
            .cloned()
            .map_or(Caller::Anonymous, Caller::Known);
        let result = match self.settle.admit(caller, request).await {
            Ok(Admission::Paid(lease)) => return self.deliver(call, lease, buyer).await,
            Ok(Admission::Free) => self.run(call, None).await.unwrap_or_else(failure),
            other => turned_away(other),
        };
        let _ = buyer.send(result);
    }

    async fn deliver(&self, call: Call, lease: Lease, buyer: oneshot::Sender<CallToolResult>) {
        if buyer.is_closed() {
            return lease.failed().await;
        }
        let hand_over = call.head.extensions.get::<HandOver>().cloned().unwrap_or_default();
        let result =
            lease.run(self.run(call, Some(lease.paid()))).await.flatten().unwrap_or_else(failure);
        if result.is_error == Some(true) {
            lease.failed().await;
            let _ = buyer.send(result);
            return;
        }
        let lease = match lease.collect().await {
            Ok(Admission::Paid(lease)) => lease,
            withheld => return drop(buyer.send(turned_away(withheld))),
        };
        let receipt = lease.receipt();
        let paid = |result| marked(result, &receipt.settlement_id, &receipt.payment_response);
        let kept = receipt.keep_answer.then(|| serde_json::to_vec(&result).ok()).flatten();
        if let Some(body) = kept.filter(|body| body.len() <= MAX_ANSWER_BYTES) {
            // Recorded before it is sent: if it is lost, the payment's identifier fetches it again.
            lease.delivered(Some(Answer { status: 200, body, ..Answer::default() })).await;
            let _ = buyer.send(paid(result));
        } else {
            let result = paid(result);
            lease.hand_over(hand_over, || drop(buyer.send(result))).await;
        }
    }
}

fn turned_away(admission: Result<Admission, Unavailable>) -> CallToolResult {
    match admission {
        Ok(Admission::Challenge(challenge)) => challenged(challenge),
        Ok(Admission::Replay(replay)) => replayed(replay),
        Ok(Admission::Refused(refusal)) => failure(refusal.into()),
        Ok(_) => failure(ApiError::unavailable("the rail changed its answer")),
        Err(outage) => failure(outage.into()),
    }
}

fn challenged(challenge: Challenge) -> CallToolResult {
    let mut result =
        CallToolResult::structured_error(challenge.payment_required.parse().unwrap_or_default());
    if let Some(refused) = challenge.payment_response {
        set_meta(&mut result, PAYMENT_RESPONSE, refused.parse().unwrap_or_default());
    }
    set_meta(&mut result, "farebox/message", challenge.message.into());
    result
}

fn replayed(replay: Replay) -> CallToolResult {
    let kept = replay.answer.and_then(|answer| serde_json::from_slice(&answer.body).ok());
    let kind = if kept.is_some() { "answer" } else { "receipt" };
    let mut result = kept
        .unwrap_or_else(|| CallToolResult::structured(replay.receipt.parse().unwrap_or_default()));
    set_meta(&mut result, "farebox/replayed", kind.into());
    marked(result, &replay.settlement_id, &replay.payment_response)
}

fn marked(
    mut result: CallToolResult,
    settlement_id: &str,
    payment_response: &str,
) -> CallToolResult {
    if let Ok(settled) = payment_response.parse() {
        set_meta(&mut result, PAYMENT_RESPONSE, settled);
    }
    set_meta(&mut result, SETTLEMENT, settlement_id.into());
    result
}

fn set_meta(result: &mut CallToolResult, key: &str, value: Value) {
    result.meta.get_or_insert_default().0.insert(key.into(), value);
}

/// A failed call, with the body that HTTP would give.
pub fn failure(error: ApiError) -> CallToolResult {
    let mut body = serde_json::json!(error.body);
    if let Some(seconds) = error.retry_after_secs {
        body["retryAfterSeconds"] = seconds.into();
    }
    CallToolResult::structured_error(body)
}
