//! Other people's clients, unmodified, pay through the gateway.

use tokio::process::Command;

use crate::harness::*;

async fn pays_with_and_without_a_key(mut client: Command) {
    let m = Market::open().await;
    m.edit(json!({"description": "Prévisions météo ☀"})).await.ok();
    let asset = text(&m.buyer.api.get("/v1/ledger/asset").await.ok()["asset"]);
    client
        .env("URL", m.at("/ask?q=1"))
        .env("ASSET", asset)
        .env("PRIVATE_KEY", m.buyer.secret.to_string());
    for (sales, api_key) in [(1, m.buyer.api.key.as_deref().unwrap()), (2, "")] {
        let result = succeeds(client.env("API_KEY", api_key)).await;
        let result: Value = serde_json::from_str(&result).unwrap();
        assert_eq!(
            json!([result["status"], result["body"]]),
            json!([200, format!("call {sales}")])
        );
        assert_eq!(
            m.buyer.receipt(&text(&result["receipt"]["transaction"])).await.ok()["payer"],
            m.buyer.id
        );
        assert_eq!(m.upstream.last().body, "a question");
        m.has_sold(sales).await;
        m.buyer.link().await;
    }
}

#[tokio::test]
async fn x402_fetch_pays() {
    pays_with_and_without_a_key(script("x402_fetch.js")).await;
}

#[tokio::test]
async fn python_x402_pays() {
    pays_with_and_without_a_key(script("x402_requests.py")).await;
}

#[tokio::test]
async fn mppx_pays() {
    pays_with_and_without_a_key(script("mppx.js")).await;
}
