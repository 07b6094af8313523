//! Payments on real chains: anvil with the USDC contract, and the Solana runtime.

mod authorization;
mod coinbase;
mod doubt;
mod facilitator;
mod interop;
mod permits;
mod providers;
mod redemption;
mod relayer;
mod signers;
mod smart_wallets;
mod solana;

use crate::harness::*;

const RECONCILE_OFTEN: &str = "[x402]\nreconcile_interval_ms = 100\n";

/// The rail in front of a facilitator that it knows only by its URL, with a relay in between.
struct Remote {
    anvil: Anvil,
    m: Market,
    relay: Relay,
    /// In front of the node, for the rail alone.
    node: Relay,
    _facilitator: Farebox,
}

impl Remote {
    /// `x402` holds keys of that table. With `rpc` the rail can read the chain.
    async fn open(x402: &str, rpc: bool) -> Self {
        let anvil = Anvil::start().await;
        let facilitator = Farebox::start(
            &format!("[facilitator]\nopen = true\n{}", anvil.own(&anvil.api.base)),
            Mode::Suite,
        )
        .await;
        let relay = Relay::to(&format!("{}/facilitator", facilitator.admin.base)).await;
        let node = Relay::to(&anvil.api.base).await;
        let rpc = if rpc { format!("rpc = {:?}", node.url) } else { String::new() };
        let config = format!(
            "{RECONCILE_OFTEN}{x402}\n[[networks]]\nid = {SEPOLIA:?}\nfacilitator = \"{}/api/v2//\"\n{rpc}",
            relay.url
        );
        let m = anvil.market(&config).await;
        // The checks at start-up.
        relay.calls.lock().clear();
        Self { m, anvil, relay, node, _facilitator: facilitator }
    }
}

fn settled(transaction: &str) -> Value {
    json!({"success": true, "transaction": transaction, "network": SEPOLIA})
}

fn refused(reason: &str) -> Reaction {
    Reaction::Say(
        200,
        json!({"success": false, "errorReason": reason, "transaction": "", "network": SEPOLIA})
            .to_string(),
    )
}

fn node_error(status: u16, code: i64, message: &str) -> Reaction {
    let error = json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}});
    Reaction::Say(status, error.to_string())
}

#[track_caller]
fn is_in_doubt(answer: &Answer) {
    answer.fails(503, "payment_in_doubt");
    assert!(answer.header("retry-after").is_some() && answer.header("payment-required").is_none());
}

async fn doubts(m: &Market) -> Vec<Value> {
    m.farebox.admin.get("/v1/x402/doubts").await.ok()["doubts"].as_array().unwrap().clone()
}

async fn rows(m: &Market, count: i64, condition: &str) {
    until(condition, || {
        m.farebox.count("ledger", &format!("settlements WHERE {condition}")) == count
    })
    .await;
}
