//! `peer facilitator` is a stub that accepts everything at once. `peer server URL PAYEE...` sells
//! `/0`, `/1` and so on through the facilitator at `URL`. Each prints its own URL.

use axum::{
    Json, Router,
    body::Bytes,
    routing::{get, post},
    serve::ListenerExt,
};
use serde_json::json;
use x402_axum::X402Middleware;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact, chain::ChecksummedAddress};
use x402_types::networks::USDC;

const NETWORK: &str = "eip155:84532";
const PAYER: &str = "0x857b06519E91e3A54538791bDbb0E22373e36b66";

fn facilitator() -> Router {
    let always = |answer: serde_json::Value| {
        let answer = ([("content-type", "application/json")], Bytes::from(answer.to_string()));
        async move |_: Bytes| answer
    };
    let kinds = json!([{"x402Version": 2, "scheme": "exact", "network": NETWORK}]);
    let settled = json!({"success": true, "payer": PAYER, "network": NETWORK, "transaction": format!("0x{:064}", 1)});
    Router::new()
        .route("/supported", get(always(json!({"kinds": kinds, "extensions": [], "signers": {}}))))
        .route("/verify", post(always(json!({"isValid": true, "payer": PAYER}))))
        .route("/settle", post(always(settled)))
}

fn server(facilitator: &str, payees: &[String]) -> Router {
    let x402 = X402Middleware::new(facilitator);
    payees.iter().enumerate().fold(Router::new(), |routes, (index, payee)| {
        let payee: ChecksummedAddress = payee.parse().expect("a payee is an address");
        let price = V2Eip155Exact::price_tag(payee, USDC::base_sepolia().amount(10_000_u64));
        let hello = get(async || Json(json!({"message": "hello"})));
        routes.route(&format!("/{index}"), hello.layer(x402.with_price_tag(price)))
    })
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let routes = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, role, url, payees @ ..] if role == "server" => server(url, payees),
        _ => facilitator(),
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).await
}
