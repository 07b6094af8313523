//! Accounts that buy credits, spend them on a node, and run up debts to a model.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use farebox_kit::{ApiError, Principal, outbound};
use farebox_plane::{Metered, Upstream};
use farebox_wire::{LEDGER_NETWORK, evm::Signer, x402};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{buyers, chain::CHAIN, chaos::Life, world::World};

/// How many answers worth paying for the node and the model have given.
#[derive(Default)]
pub struct Answers(Mutex<BTreeMap<&'static str, i64>>);

/// The listing for a key like `model:chain`. Its name says where it is paid.
pub fn listing(key: &str) -> Metered {
    Metered {
        listing: if key.ends_with("chain") { CHAIN } else { LEDGER_NETWORK }.into(),
        upstream: Some(Upstream { url: "http://upstream".into(), ..Upstream::default() }),
        price_micros: 10_000,
        credits: 3,
        weights: [("*".into(), 1)].into(),
        input_per_million_micros: 1_000_000,
        output_per_million_micros: 2_000_000,
        max_output_tokens: 100,
        lends: true,
        limit_field: "max_tokens".into(),
        ..Metered::default()
    }
}

pub async fn upstream(
    world: Arc<World>,
    life: Life,
    request: Request,
) -> Result<Response, ApiError> {
    let chaos = life.chaos.clone();
    chaos.pause(0..200).await;
    life.point().await;
    if chaos.chance(0.15) {
        return Err(outbound::failed());
    }
    let gave = |what| *world.answers.0.lock().entry(what).or_default() += 1;
    if !request.uri().path().ends_with("completions") {
        gave("node");
        return Ok(json!({"jsonrpc": "2.0", "id": 1, "result": "0x1"}).to_string().into_response());
    }
    let event = |data: Value| format!("data: {data}\n\n");
    let delta = |delta: Value| event(json!({"choices": [{"index": 0, "delta": delta}]}));
    let mut stream = delta(json!({"role": "assistant", "content": ""}));
    let has_text = chaos.chance(0.8);
    if has_text {
        gave("model");
        stream += &delta(json!({"content": "some words"}));
    }
    stream += &match chaos.pick(0..5) {
        0 => String::new(),
        1.. if has_text => "data: [DONE]\n\n".into(),
        _ => event(json!({"error": {"message": "overloaded"}})),
    };
    Ok(([("content-type", "text/event-stream")], stream).into_response())
}

pub async fn visit(world: Arc<World>, signer: Signer) {
    let chaos = world.chaos.clone();
    for number in 0..chaos.pick(2..9) {
        let network = if chaos.chance(0.3) { "chain" } else { "ledger" };
        let (path, body) = match chaos.pick(0..5) {
            0 => (format!("/credits/purchase/{network}"), json!({})),
            1 => (
                "/rpc/eth/main".into(),
                json!({"jsonrpc": "2.0", "id": 1, "method": "eth_chainId"}),
            ),
            2 => ("/v1/metering/debts/payment".into(), json!({})),
            _ => (format!("/ai/{network}"), json!({"messages": [], "stream": true})),
        };
        let key = chaos
            .chance(0.3)
            .then(|| format!("metered-call-{:03}", chaos.pick(0..1000) * 10 + number));
        let send = |payment| send(&world, &signer, (&path, &body), key.as_deref(), payment);
        let mut payment = None;
        for _ in 0..4 {
            let (first, _twin) = tokio::join!(biased; send(payment.clone()), async {
                if payment.is_some() && chaos.chance(0.3) { send(payment.clone()).await } else { None }
            });
            match first {
                Some(answer) if answer.status() == StatusCode::OK => break,
                Some(answer) => {
                    payment = buyers::sign(&chaos, &signer, answer.headers())
                        .map(|signed| signed.1)
                        .or(payment)
                }
                None => chaos.pause(0..3_000).await,
            }
        }
    }
}

async fn send(
    world: &World,
    signer: &Signer,
    (path, body): (&str, &Value),
    key: Option<&str>,
    payment: Option<String>,
) -> Option<Response<()>> {
    let (routes, life) = world.metering.lock().clone()?;
    let caller = Principal { org: signer.address().to_string(), ..Principal::default() };
    let headers = [(x402::PAYMENT_SIGNATURE, payment.as_deref()), ("idempotency-key", key)];
    let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let request = headers.fold(Request::post(path).extension(caller), |request, (name, value)| {
        request.header(name, value)
    });
    let exchange = async {
        let answer = routes.oneshot(request.body(Body::from(body.to_string())).unwrap()).await;
        let (head, body) = answer.unwrap().into_parts();
        to_bytes(body, usize::MAX).await.ok().map(|_| Response::from_parts(head, ()))
    };
    let patience_ms = if life.chaos.chance(0.05) { life.chaos.pick(0..300) } else { 30_000 };
    tokio::time::timeout(
        Duration::from_millis(patience_ms),
        life.death.run_until_cancelled(exchange),
    )
    .await
    .ok()??
}

/// Credits are spent, and debts are owed, for what was answered. Only a crash forgives any.
pub fn check(world: &World) -> Vec<String> {
    let crashed = world.chaos.counts.lock().contains_key("crashes");
    let sql = "SELECT (SELECT coalesce(sum(spent), 0) FROM accounts), (SELECT count(*) FROM calls)";
    let read =
        world.meters.read_here(|db| db.one(sql, [], |row| Ok([row.get::<i64>(0)?, row.get(1)?])));
    let compare = |(what, billed): (&str, i64)| {
        let given = world.answers.0.lock().get(what).copied().unwrap_or(0);
        let is_wrong = billed > given || billed < given && !crashed;
        is_wrong.then(|| format!("the {what} gave {given} answers, and {billed} were billed"))
    };
    ["node", "model"].into_iter().zip(read.unwrap().unwrap()).filter_map(compare).collect()
}
