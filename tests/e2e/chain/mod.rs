//! Payments on real chains: anvil with the USDC contract, and the Solana runtime.

mod authorization;
mod doubt;
mod facilitator;
mod interop;
mod redemption;
mod relayer;
mod smart_wallets;
mod solana;

use crate::harness::*;

const RECONCILE_OFTEN: &str = "[x402]\nreconcile_interval_ms = 100\n";

/// The rail in front of a facilitator that it knows only by its URL, with a relay in between.
struct Remote {
    anvil: Anvil,
    m: Market,
    relay: Relay,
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
        let rpc = if rpc { format!("rpc = {:?}", anvil.api.base) } else { String::new() };
        let config = format!(
            "{RECONCILE_OFTEN}{x402}\n[[networks]]\nid = {SEPOLIA:?}\nfacilitator = \"{}/api/v2//\"\n{rpc}",
            relay.url
        );
        Self { m: anvil.market(&config).await, anvil, relay, _facilitator: facilitator }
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

async fn doubts(m: &Market) -> Vec<Value> {
    m.farebox.admin.get("/v1/x402/doubts").await.ok()["doubts"].as_array().unwrap().clone()
}

async fn rows(m: &Market, count: i64, condition: &str) {
    until(condition, || {
        m.farebox.count("x402", &format!("settlements WHERE {condition}")) == count
    })
    .await;
}
