//! Sells one call to a tool: from its request to the flow, and from the outcome to its result.

use std::{ops::ControlFlow, sync::Arc};

use axum::http::request::Parts;
use farebox_kit::{
    ApiError, Principal, identity, limits, outbound,
    settle::{Admission, HandOver, Lease},
};
use farebox_plane::{
    FindToolReply, Unavailable,
    rail::{Answer, Caller, Header, Http, MAX_ANSWER_BYTES, Replay, SettleRequest, TOOL_CALL},
    tool_url,
};
use farebox_wire::x402::mcp;
use rmcp::model::{CallToolResult, MetaObject};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;

use crate::{
    Tools,
    dialects::{self, challenged, marked, set_meta},
};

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
        let (dialect, payment) = dialects::credential(&call.meta)?.unzip();
        let header = |name| call.head.headers.get(name).and_then(|value| value.to_str().ok());
        let key = call.meta.0.get(mcp::IDEMPOTENCY_KEY).and_then(Value::as_str);
        let key = key.or(header("idempotency-key").filter(|_| payment.is_none()));
        let wishes = header("accept-payment").map(|asked| Header::new("accept-payment", asked));
        let request = SettleRequest {
            resource: entry.listing,
            method: TOOL_CALL.into(),
            url: tool_url(&tool.name),
            body_digest: Sha256::digest(canonical.to_string()).to_vec(),
            payment,
            dialect: dialect.unwrap_or_default().into(),
            idempotency_key: key.map(String::from),
            http: Some(Http {
                headers: wishes.into_iter().collect(),
                secure: call.head.headers.contains_key(identity::SECURE),
                path: String::new(),
            }),
            client: identity::client(&call.head.headers, true),
            ..SettleRequest::default()
        };
        let caller = self.context.limits.caller(&call.head.headers);
        self.schemas.check(&caller, tool.input_schema, canonical).await?;

        let principal = call.head.extensions.get::<Principal>().cloned();
        let caller = principal.map_or(Caller::Anonymous, Caller::Known);
        let paying = match self.settle.find_payment(caller, request).await? {
            ControlFlow::Continue(paying) => Some(paying),
            ControlFlow::Break(Admission::Free) => None,
            ControlFlow::Break(other) => return Ok(turned_away(Ok(other))),
        };
        let (place, is_paying) = (call.place.clone(), paying.is_some());
        let sale = async {
            let (buyer, answer) = oneshot::channel();
            // In a task of its own, so that hanging up neither strands a payment nor makes a call free.
            self.context.tasks.spawn(self.clone().admit_and_run(call, paying, buyer));
            answer.await.map_err(|_| outbound::failed())
        };
        if is_paying { place.reserve_for(sale).await? } else { sale.await }
    }

    /// A call that is not `paying` is free.
    async fn admit_and_run(
        self: Arc<Self>,
        call: Call,
        paying: Option<Box<(Caller, SettleRequest)>>,
        buyer: oneshot::Sender<CallToolResult>,
    ) {
        let admission = match paying {
            Some(paying) => self.settle.admit(paying.0, paying.1).await,
            None => Ok(Admission::Free),
        };
        let result = match admission {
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
        let ran = lease.run(self.run(call, Some(lease.paid()))).await.flatten();
        let cause = ran.as_ref().err().map(ToString::to_string);
        let result = ran.unwrap_or_else(failure);
        if result.is_error == Some(true) {
            lease.failed_because(cause.as_deref().unwrap_or("the tool reported an error")).await;
            let _ = buyer.send(result);
            return;
        }
        let lease = match lease.collect().await {
            Ok(Admission::Paid(lease)) => lease,
            withheld => return drop(buyer.send(turned_away(withheld))),
        };
        let receipt = lease.receipt();
        let paid = |result| {
            marked(result, &receipt.settlement_id, &receipt.payment_response, &receipt.headers)
        };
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

fn replayed(replay: Replay) -> CallToolResult {
    let kept = replay.answer.and_then(|answer| serde_json::from_slice(&answer.body).ok());
    let kind = if kept.is_some() { "answer" } else { "receipt" };
    let mut result = kept
        .unwrap_or_else(|| CallToolResult::structured(replay.receipt.parse().unwrap_or_default()));
    set_meta(&mut result, "farebox/replayed", kind.into());
    marked(result, &replay.settlement_id, &replay.payment_response, &replay.headers)
}

/// A failed call, with the body that HTTP would give.
pub fn failure(error: ApiError) -> CallToolResult {
    let mut body = serde_json::json!(error.body);
    if let Some(seconds) = error.retry_after_secs {
        body["retryAfterSeconds"] = seconds.into();
    }
    let mut result = CallToolResult::structured_error(body);
    set_meta(&mut result, mcp::OWN_ERROR, true.into());
    result
}
