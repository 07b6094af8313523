//! `POST /rpc/{chain}/{network}`: JSON-RPC, paid for in credits by the weight of each method.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Json,
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use farebox_kit::{ApiError, ids, outbound, settle::HandOver};
use farebox_plane::{FindMeteredRequest, Metered};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Meter, MeteredRequest, Refused, recover::GRACE_MS, store::Hold};

const MAX_BATCH: usize = 1000;
const MAX_ANSWER_BYTES: usize = 32 * 1024 * 1024;
/// The errors that are the node's fault: internal error, limit exceeded, and method not found.
const NODE_FAULTS: [i64; 3] = [-32603, -32005, -32601];
const CREDITS_LEFT: &str = "x-farebox-credits";

/// What a request costs.
#[derive(Debug, Default)]
struct Weighed {
    credits: i64,
    /// The cost of each call that expects an answer, by its id as JSON.
    by_id: HashMap<String, i64>,
}

/// What of a node's answer decides the charge.
#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    error: Value,
}

pub async fn call(meter: Arc<Meter>, mut order: MeteredRequest) {
    if let Err(refused) = serve(&meter, &mut order).await {
        order.answer(refused);
    }
}

async fn serve(meter: &Meter, order: &mut MeteredRequest) -> Result<(), Refused> {
    let (account, node) = (order.account()?, meter.find("rpc", &order.name).await?);
    if node.is_closed {
        let message = "the operator has stopped this listing's sales; no credits were spent";
        return Err(ApiError::new(StatusCode::FORBIDDEN, "not_for_sale", message).into());
    }
    let weighed = weigh(order.purchase.body(), &node.weights)?;
    let limit = meter.context.config.x402.handler_timeout_ms;
    let hold = Hold {
        id: ids::new_id("hold"),
        account,
        credits: weighed.credits,
        run: meter.context.host_run.clone(),
        deadline_ms: meter.context.clock.steady_ms() + limit.0 as i64 + GRACE_MS,
    };
    let (taken, left) = meter.store.hold(hold.clone()).await?;
    if !taken {
        return Err(Refused(out_of_credits(meter, left, hold.credits).await?.into()));
    }
    let answered = timeout(limit.duration(), ask(meter, &node, order))
        .await
        .unwrap_or_else(|_| Err(outbound::timed_out()));
    let returned = answered.as_ref().map_or(hold.credits, |(_, body)| weighed.unanswered(body));
    let answer =
        answered.map(|(status, body)| (status, [(header::CONTENT_TYPE, "application/json")], body));
    let answer = ([(CREDITS_LEFT, left + returned)], answer).into_response();
    if returned > 0 {
        meter.store.release(hold, returned).await?;
        order.answer(answer);
    } else {
        // Spent only once it is on its way, so that a crash in between favours the buyer.
        let hand_over = HandOver::default();
        order.answer(hand_over.watch(answer));
        hand_over.taken().await;
        meter.store.release(hold, 0).await?;
    }
    Ok(())
}

async fn ask(
    meter: &Meter,
    node: &Metered,
    order: &MeteredRequest,
) -> Result<(StatusCode, Bytes), ApiError> {
    let (head, body) = meter
        .post(
            node,
            "",
            &order.purchase.head().headers,
            Default::default(),
            order.purchase.body().clone().into(),
        )
        .await?
        .into_parts();
    // Anything else is about our account with the node, and its words are not for the buyer.
    if !head.status.is_success() {
        let message = format!("the node answered {}; no credits were spent", head.status.as_u16());
        return Err(ApiError::new(StatusCode::BAD_GATEWAY, "upstream_failed", message));
    }
    Ok((
        head.status,
        axum::body::to_bytes(body, MAX_ANSWER_BYTES).await.map_err(|_| outbound::failed())?,
    ))
}

/// Refuses whatever a node could read as another method than we do.
fn weigh(body: &[u8], weights: &HashMap<String, u32>) -> Result<Weighed, ApiError> {
    let request = farebox_wire::json::parse_document(body)
        .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))?;
    let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
    if !(1..=MAX_BATCH).contains(&calls.len()) {
        return Err(ApiError::invalid(format!("a batch holds from 1 to {MAX_BATCH} calls")));
    }
    let mut weighed = Weighed::default();
    for call in calls {
        let known = |name: &String| ["jsonrpc", "id", "method", "params"].contains(&name.as_str());
        let method = call["method"]
            .as_str()
            .filter(|method| method.bytes().all(|byte| byte.is_ascii_graphic()));
        let method =
            method.filter(|_| call.as_object().is_some_and(|members| members.keys().all(known)));
        let method = method.ok_or_else(|| {
            ApiError::invalid(
                "a call is an object with `method`, and at most `jsonrpc`, `id` and `params`",
            )
        })?;
        let weight =
            weights.get(&method.to_ascii_lowercase()).or(weights.get("*")).ok_or_else(|| {
                ApiError::new(
                    StatusCode::BAD_REQUEST,
                    "method_not_offered",
                    format!("{method:.64} is not offered on this node"),
                )
            })?;
        weighed.credits += i64::from(*weight);
        // A node would echo any other id in a form of its own, and the call would look unanswered.
        let plain = |id: &Value| {
            id.as_str().is_some_and(str::is_ascii)
                || id.as_i64().is_some_and(|id| id.unsigned_abs() < 1 << 53)
        };
        if let Some(id) = call.get("id").filter(|id| !id.is_null())
            && (!plain(id) || weighed.by_id.insert(id.to_string(), (*weight).into()).is_some())
        {
            return Err(ApiError::invalid(
                "id: each call needs its own, a whole number or ASCII text",
            ));
        }
    }
    Ok(weighed)
}

impl Weighed {
    /// The credits of the calls that the node left out of `answer`, or failed at.
    fn unanswered(&self, answer: &[u8]) -> i64 {
        let replies: Vec<Reply> = match answer.trim_ascii_start().first() {
            Some(b'[') => serde_json::from_slice(answer).unwrap_or_default(),
            _ => serde_json::from_slice(answer).into_iter().collect(),
        };
        let mut waiting = self.by_id.clone();
        for reply in replies {
            if !reply.error["code"].as_i64().is_some_and(|code| NODE_FAULTS.contains(&code)) {
                waiting.remove(&reply.id.to_string());
            }
        }
        waiting.values().sum()
    }
}

/// Names the cheapest bundle that is enough, or else the largest.
async fn out_of_credits(meter: &Meter, balance: i64, needed: i64) -> Result<Response, ApiError> {
    let listed =
        meter.context.peers.marketplace.find_metered(FindMeteredRequest::default()).await?.listings;
    let bundles = listed.iter().filter(|listing| listing.kind == "bundle");
    let bundle = bundles.min_by_key(|bundle| {
        ((needed - balance - i64::from(bundle.credits)).max(0), bundle.price_micros)
    });
    let advice = bundle.map_or("no bundle is on sale".into(), |bundle| {
        format!("buy more with POST {}", bundle.url)
    });
    let mut body = json!({
        "error": "insufficient_credits",
        "message": format!("this needs {needed} credits, and you have {balance}; {advice}"),
        "needed": needed,
        "balance": balance,
    });
    if let Some(bundle) = bundle {
        (body["bundle"], body["purchaseUrl"]) = (json!(bundle.name), json!(bundle.url));
    }
    Ok((StatusCode::PAYMENT_REQUIRED, [(CREDITS_LEFT, balance)], Json(body)).into_response())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

    use super::*;

    fn weights() -> HashMap<String, u32> {
        [("light".into(), 1), ("heavy".into(), 20)].into()
    }

    #[test]
    fn exactly_the_calls_that_the_node_fails_are_given_back() {
        let mut rng = StdRng::seed_from_u64(32603);
        for _ in 0..300 {
            let (mut calls, mut replies, mut total, mut failed) = (Vec::new(), Vec::new(), 0, 0);
            for id in 0..rng.random_range(1..12) {
                let (method, weight) = [("light", 1), ("HEAVY", 20)][rng.random_range(0..2)];
                calls.push(json!({"id": id, "method": method}));
                let outcome = rng.random_range(0..4);
                replies.extend(
                    [
                        Some(json!({"id": id, "result": null})),
                        Some(json!({"id": id, "error": {"code": 3}})),
                        Some(json!({"id": id, "error": {"code": -32603}})),
                        None,
                    ][outcome]
                        .clone(),
                );
                (total, failed) = (total + weight, failed + if outcome < 2 { 0 } else { weight });
            }
            replies.shuffle(&mut rng);
            let weighed = weigh(json!(calls).to_string().as_bytes(), &weights()).unwrap();
            assert_eq!(
                (weighed.credits, weighed.unanswered(json!(replies).to_string().as_bytes())),
                (total, failed)
            );
        }
    }

    #[test]
    fn a_call_that_a_node_could_read_differently_is_refused() {
        for body in [
            r#"{"id": 1, "method": "light", "Method": "heavy"}"#,
            r#"{"id": 1, "method": "light", "method": "heavy"}"#,
            r#"[{"id": 1, "method": "light"}, {"id": 1, "method": "heavy"}]"#,
            r#"{"id": 1.0, "method": "heavy"}"#,
            r#"{"id": 1, "method": "other"}"#,
            "[]",
            "[[]]",
        ] {
            assert!(weigh(body.as_bytes(), &weights()).is_err(), "{body}");
        }
    }
}
