//! A seller who refunds, and orgs that take their money out, while the buyers shop.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, body::Body, extract::Request};
use farebox_kit::{Principal, params};
use farebox_wire::{SettlementId, Usd};
use farebox_x402::{
    claim::budget::Budget,
    store::{Budgets, Role, Statements},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::world::{OPERATOR, PARTNER, SELLER, World};

/// What the seller has been told.
#[derive(Default)]
pub struct Office {
    /// The amount of each refund that it has asked for, and whether it was told that it was made.
    refunds: Mutex<BTreeMap<(SettlementId, u64), (u64, bool)>>,
}

pub async fn post(routes: Router, org: &str, path: &str, body: Value) -> (u16, Value) {
    let caller =
        Principal { org: org.into(), super_admin: org == OPERATOR, ..Principal::default() };
    let request = Request::post(path).extension(caller).body(Body::from(body.to_string())).unwrap();
    let (head, body) = routes.oneshot(request).await.unwrap().into_parts();
    (
        head.status.as_u16(),
        serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap())
            .unwrap_or_default(),
    )
}

pub async fn set_budget(world: &World, org: &str, cents: u64) {
    let budget = Budget {
        org: org.into(),
        subject: org.into(),
        per_day: Some(Usd::from_micros(cents * 10_000)),
        ..Budget::default()
    };
    world.store.set_budget(budget, 1).await.unwrap();
}

pub async fn work(world: &Arc<World>) {
    let mut jobs = JoinSet::new();
    for number in 0..world.chaos.pick(0..10) {
        let world = world.clone();
        jobs.spawn(async move {
            world.chaos.pause(0..if world.chaos.chance(0.5) { 300 } else { 30_000 }).await;
            if world.chaos.chance(0.7) {
                refund(&world, number).await
            } else {
                pay_out(&world, number).await
            }
        });
    }
    jobs.join_all().await;
}

/// Picks among the first few payments, so that refunds meet each other, and payments in any state.
async fn refund(world: &World, number: u64) {
    let (chaos, sql) = (
        &world.chaos,
        "SELECT id FROM settlements WHERE backend = 'ledger' AND settled_ms IS NOT NULL ORDER BY seq LIMIT 1 OFFSET $1",
    );
    let offset = chaos.pick(0..3) as i64;
    let Some(id) = world
        .store
        .db
        .read_here(|db| db.one(sql, params![offset], |row| row.get(0).map(SettlementId)))
        .unwrap()
    else {
        return;
    };
    let micros = if chaos.chance(0.3) { 10_000 } else { chaos.pick(1..7_000) };
    world.office.refunds.lock().insert((id, number), (micros, false));
    let send = async || {
        let (routes, death) = (world.rail_routes(), world.rail.lock().1.clone());
        let (path, body) = (
            format!("/v1/x402/settlements/{id}/refunds"),
            json!({"amount": Usd::from_micros(micros), "ref": number.to_string()}),
        );
        match death.run_until_cancelled(post(routes, SELLER, &path, body)).await {
            Some((200, _)) => _ = world.office.refunds.lock().insert((id, number), (micros, true)),
            Some((402, _)) => chaos.count("refunds for want of funds"),
            Some((409, error)) if error["message"].as_str().unwrap().starts_with("amount") => {
                chaos.count("refunds of too much")
            }
            _ => {}
        }
    };
    for _ in 0..chaos.pick(1..4) {
        tokio::join!(biased; send(), send());
        chaos.pause(0..3_000).await;
    }
}

async fn pay_out(world: &World, number: u64) {
    let (chaos, routes) = (&world.chaos, world.books.routes());
    let org = [SELLER, SELLER, PARTNER, OPERATOR][chaos.pick(0..4) as usize];
    let request = json!({"amount": Usd::from_micros(chaos.pick(1..if org == SELLER { 20_000 } else { 3_000 })), "destination": "a bank", "ref": number.to_string()});
    for _ in 0..chaos.pick(1..4) {
        let (200, payout) = post(routes.clone(), org, "/v1/ledger/payouts", request.clone()).await
        else {
            continue;
        };
        chaos.pause(0..5_000).await;
        let decision =
            json!({"outcome": if chaos.chance(0.6) { "paid" } else { "rejected" }, "note": "done"});
        post(
            routes.clone(),
            OPERATOR,
            &format!("/v1/ledger/payouts/{}/decision", payout["id"].as_str().unwrap()),
            decision,
        )
        .await;
        world.store.sweep().await.unwrap();
    }
}

/// Checks what the auditor cannot know, once all is at rest.
pub async fn check(world: &World) {
    let rail = |rows: &str| world.count(&world.store.db, rows);
    let require =
        |holds: bool, rule: &str| (!holds).then(|| world.violation(SettlementId([0; 32]), rule));
    for ((id, number), (micros, told)) in world.office.refunds.lock().iter() {
        let made = rail(&format!(
            "refunds WHERE 'x402_' || lower(hex(settlement)) = '{id}' AND ref = '{number}' AND amount = {micros} AND state = 'done'"
        ));
        require(
            made <= 1 && made >= (*told).into(),
            "a refund was made twice, or acknowledged and not made",
        );
    }
    require(rail("refunds WHERE state = 'pending'") == 0, "a refund never ended");
    let charged = "(SELECT total(captured) FROM settlements WHERE payer = org AND payment IN ('cleared', 'owed'))";
    require(
        rail(&format!("budgets WHERE day_spent > per_day OR day_spent != {charged}")) == 0,
        "a budget was passed, or miscounts",
    );

    let (days, _) = world.store.sums(SELLER.into(), Role::Payee, 0..i64::MAX, 0).await.unwrap();
    let sums = days.first().map(|(_, sums)| *sums).unwrap_or_default();
    let true_sums = format!(
        "(SELECT count(*) AS n, total(captured) AS gross, total(refunded) AS back FROM settlements WHERE payment IN ('cleared', 'owed'))
        WHERE n = {} AND gross = {} AND back = {}",
        sums.payments, sums.gross.micros(), sums.refunded.micros()
    );
    require(rail(&true_sums) == 1, "the totals differ from the settlements");
    let listed = "(SELECT seq FROM parties WHERE role = 'payee' UNION ALL SELECT seq FROM unswept)";
    require(
        rail(listed) == rail("settlements WHERE settled_ms IS NOT NULL"),
        "a receipt is in no list, or in two",
    );
    for (name, count) in [
        ("refunds", rail("refunds WHERE state = 'done'")),
        ("shared payments", rail("settlements WHERE shares IS NOT NULL AND payment = 'cleared'")),
        ("payouts paid", rail("payouts WHERE state = 'paid'")),
        ("payouts rejected", rail("payouts WHERE state = 'rejected'")),
    ] {
        world.chaos.counts.lock().insert(name, count as u64);
    }
}
