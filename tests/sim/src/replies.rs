//! A property test over what a facilitator can answer to `/settle`.

use std::{sync::Arc, time::Duration};

use axum::http::StatusCode;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    buyers::Order,
    chain::{self, Reply},
    chaos::Chaos,
    world::World,
};

const STATUSES: [u32; 14] = [200, 200, 202, 400, 400, 401, 402, 403, 404, 409, 422, 429, 500, 504];
/// The facilitators' source gives these before any broadcast.
const BEFORE_A_BROADCAST: [&str; 6] = [
    "insufficient_funds",
    "invalid_exact_evm_insufficient_balance",
    "invalid_exact_evm_recipient_mismatch",
    "invalid_exact_evm_transaction_simulation_failed",
    "invalid_exact_evm_token_name_mismatch",
    "kyt_risk_detected",
];
/// These can follow one.
const AFTER_A_BROADCAST: [&str; 12] = [
    "settle_exact_node_failure",
    "settle_exact_evm_transaction_confirmation_timed_out",
    "unknown_error",
    "unexpected_settle_error",
    "settlement_pending",
    "duplicate_settlement",
    "invalid_transaction_state",
    "invalid_exact_evm_failed_to_execute_transfer",
    "invalid_exact_evm_failed_to_get_receipt",
    "invalid_exact_evm_transaction_failed",
    "invalid_exact_evm_nonce_already_used",
    "invalid_exact_evm_signature",
];

/// Any failure. It may land unless it names no transaction, and says that none was sent.
fn any_reply(chaos: &Chaos) -> Reply {
    let pick = |count: usize| chaos.pick(0..count as u64) as usize;
    let (status, kind) = (STATUSES[pick(STATUSES.len())], pick(5));
    let reason = match kind {
        0 => BEFORE_A_BROADCAST[pick(BEFORE_A_BROADCAST.len())].to_owned(),
        // A new reason that looks like a known one.
        1 => format!("{}_{}", BEFORE_A_BROADCAST[pick(BEFORE_A_BROADCAST.len())], pick(100)),
        _ => AFTER_A_BROADCAST[pick(AFTER_A_BROADCAST.len())].to_owned(),
    };
    let (has_hash, has_no_reason) = (chaos.chance(0.3), kind == 2);
    let was_unread = matches!(status, 401 | 429) || matches!(status, 402 | 403) && has_no_reason;
    let never_lands = !has_hash && (was_unread || kind == 0 && status < 500);
    let mut reply = Reply::failure(
        status,
        &reason,
        if has_hash { "0xab" } else { "" },
        !never_lands && chaos.chance(0.6),
    );
    if has_no_reason {
        reply.body = json!({"errorType": reason, "transaction": reply.body["transaction"]});
    }
    reply
}

/// Buys one answer as a stock client does, with a new signature for each try.
async fn buy_one(world: &Arc<World>, reply: Reply) {
    let (chaos, order) = (&world.chaos, Order::on_chain(world));
    *world.chain.scripted.lock() = Some(reply.clone());
    let (mut signed, mut told_uncharged) = (Vec::new(), Vec::new());
    for tries in 1.. {
        assert!(tries < 50, "never served after {reply:?}");
        let (id, payment) = order.sign().await.unwrap();
        if chain::is_short(id) {
            continue;
        }
        signed.push(id);
        let answer = order.request_from(Some(payment), async |_| "goods").await.unwrap();
        if answer.status() == StatusCode::OK {
            break;
        }
        if answer.status() == StatusCode::PAYMENT_REQUIRED
            || String::from_utf8_lossy(answer.body()).contains("nothing was charged")
        {
            told_uncharged.push(id);
        }
        chaos.pause(0..4_000).await;
        if tries > 5 {
            chain::resolve_doubts(world).await;
        }
    }
    sleep(Duration::from_secs(12)).await;
    signed.retain(|id| world.is_charged(*id));
    assert_eq!(signed.len(), 1, "charges after {reply:?}");
    assert!(!told_uncharged.contains(&signed[0]), "told that nothing was charged, after {reply:?}");
}

#[test]
fn no_reply_makes_a_buyer_pay_twice_or_pay_after_being_told_that_nothing_was_charged() {
    for seed in 0..20 {
        crate::in_virtual_time(async {
            let chaos = Chaos::new(seed);
            chaos.calm_down();
            let (world, host) = World::start(chaos).await;
            sleep(Duration::from_secs(1)).await;
            for _ in 0..50 {
                buy_one(&world, any_reply(&world.chaos)).await;
            }
            world.stop(host);
        });
    }
}
