//! Our facilitator against the official one, each on a fresh anvil with the USDC contract.
#![allow(clippy::unwrap_used, clippy::expect_used)]

mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use self::{figures::Sample, harness::*};

const ROUNDS: usize = 3;
const PAYMENTS: usize = 1000;
const AT_ONCE: usize = 50;
const PAYERS: usize = 100;
const PAYEES: usize = 10;

/// Mining on demand, anvil can leave the last transactions of a burst waiting (foundry-rs/foundry#10122).
/// A real chain makes another block anyway.
async fn keep_mining(anvil: &Anvil) {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        anvil.api.node("evm_mine", json!([])).await;
    }
}

/// Settlements a second, and gas for each.
async fn measure(ours: bool) -> (f64, f64) {
    let anvil = Anvil::start().await;
    let (payers, payees) =
        ([(); PAYERS].map(|()| new_signer()), [(); PAYEES].map(|()| new_signer().address()));
    for account in payers.iter().map(|payer| payer.address()).chain(payees) {
        anvil.mint(account, 100 * CENT).await;
    }
    let order = |number: usize| {
        let terms = json!({
            "scheme": "exact", "network": SEPOLIA, "amount": CENT.to_string(), "asset": USDC.to_string(),
            "payTo": payees[number % PAYEES].to_string(), "maxTimeoutSeconds": 300,
            "extra": {"name": "USDC", "version": "2"},
        });
        let challenge =
            json!({"x402Version": 2, "resource": {"url": "http://127.0.0.1/"}, "accepts": [terms]});
        Payment::new(&challenge, &payers[number % PAYERS]).order()
    };
    let orders: Vec<_> = (0..PAYMENTS).map(order).collect();

    let config = format!("[facilitator]\nopen = true\n{}", anvil.own(&anvil.api.base));
    let (farebox, official);
    let api = if ours {
        farebox = Farebox::start(&config, Mode::Suite).await;
        Api::pooled(&format!("{}/facilitator", farebox.admin.base))
    } else {
        official = anvil.official_facilitator().await;
        Api::pooled(&official.url)
    };
    let height = async || quantity(&anvil.api.node("eth_blockNumber", json!([])).await);
    let (first_block, started) = (height().await + 1, Instant::now());
    let settle = async |order: Value| {
        assert_eq!(api.post("/verify", order.clone()).await.ok()["isValid"], true);
        let answer = api.post("/settle", order).await.ok();
        assert_eq!(answer["success"], true, "{answer}");
    };
    tokio::select! {
        () = stream::iter(orders).for_each_concurrent(AT_ONCE, settle) => {}
        () = keep_mining(&anvil) => {}
    }
    let seconds = started.elapsed().as_secs_f64();

    assert_eq!(anvil.used().await.len(), PAYMENTS);
    let mut gas = 0;
    for number in first_block..=height().await {
        gas += quantity(
            &anvil.api.node("eth_getBlockByNumber", json!([format!("{number:#x}"), false])).await["gasUsed"],
        );
    }
    (PAYMENTS as f64 / seconds, gas as f64 / PAYMENTS as f64)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([measure(true).await, measure(false).await]);
    }
    println!("| Facilitator | Settlements a second | Gas a payment |\n|---|---|---|");
    let rates = [(0, "Farebox"), (1, "Official")].map(|(index, name)| {
        let rate: Sample = rounds.iter().map(|round| round[index].0).collect();
        println!(
            "| {name} | {rate} | {} |",
            rounds.iter().map(|round| round[index].1).collect::<Sample>()
        );
        rate.median()
    });
    println!("\nFarebox settles {:.1} times as many.", rates[0] / rates[1]);
}
