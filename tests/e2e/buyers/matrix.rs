//! Other people's clients, unmodified, pay. `docs/clients.md` has the same matrix.

use super::*;

const OVER_HTTP: [&str; 9] = [
    "x402_fetch.js",
    "others/x402_axios.js",
    "others/v1_fetch.js",
    "others/v1_axios.js",
    "others/v1_requests.py",
    "x402_requests.py",
    "mppx.js",
    "pympp_evm.py",
    "others/faremeter.js",
];
const OVER_MCP: [&str; 3] = ["x402_mcp.py", "others/agents_mcp.js", "mppx_mcp.js"];

async fn buy(name: &str, m: &Market, url: &str) -> Value {
    let mut client = script(name);
    if name == "others/v1_requests.py" {
        client.env("PYTHONPATH", in_repo("tests/clients/others/python"));
    }
    output(client.env("URL", url).env("PRIVATE_KEY", m.buyer.secret.to_string())).await
}

#[tokio::test]
async fn nine_clients_pay_for_one_listing_and_three_for_one_tool() {
    let (anvil, server) = tokio::join!(Anvil::start(), weather_server());
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let about = json!({"description": "Prévisions ☀", "tags": ["weather"], "signedReceipts": true});
    m.edit(about).await.ok();
    for (sales, client) in (1..).zip(OVER_HTTP) {
        let result = buy(client, &m, &m.at("/ask?q=1")).await;
        assert_eq!(result["body"], format!("call {sales}"), "{client}: {result}");
        assert_eq!(result["receipt"]["transaction"], anvil.used().await.last().unwrap().1);
        let seen = m.upstream.last();
        let payments = ["x-payment", "payment-signature", "authorization"];
        assert!(
            seen.body == "a question" && !payments.iter().any(|it| seen.headers.contains_key(*it))
        );
        anvil.has_sold(&m, sales).await;
    }

    let url = text(&import(&m.seller, &m.wallet, &server, json!({})).await.ok()["url"]);
    for (calls, client) in (1..).zip(OVER_MCP) {
        let result = buy(client, &m, &url).await;
        assert_eq!(json!([result["answer"]["call"], result["answer"]["meta"]]), json!([calls, []]));
        assert_eq!(result["receipt"], anvil.used().await.last().unwrap().1, "{client}");
        anvil.has_sold(&m, 9 + calls).await;
    }
}

async fn pays_with_and_without_a_key(mut client: Command) {
    let m = Market::open().await;
    m.edit(json!({"description": "Prévisions météo ☀"})).await.ok();
    let asset = text(&m.buyer.api.get("/v1/ledger/asset").await.ok()["asset"]);
    let domain = m.buyer.sign(&m.url).await.0["accepted"]["extra"].take();
    client
        .env("DOMAIN", json!({"name": domain["name"], "version": domain["version"]}).to_string())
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
async fn x402_fetch_pays_on_the_ledger() {
    pays_with_and_without_a_key(script("x402_fetch.js")).await;
}

#[tokio::test]
async fn python_x402_pays_on_the_ledger() {
    pays_with_and_without_a_key(script("x402_requests.py")).await;
}

#[tokio::test]
async fn mppx_pays_on_the_ledger() {
    pays_with_and_without_a_key(script("mppx.js")).await;
}

#[tokio::test]
async fn pympp_pays_on_the_ledger() {
    pays_with_and_without_a_key(script("pympp_evm.py")).await;
}

#[tokio::test]
async fn farebox_pay_signs_for_solana() {
    let node = SolanaNode::start().await;
    let m = node.market(&node.own(&node.process.url)).await;
    let key = farebox_wire::solana::Keypair::from_seed(m.buyer.secret.0).to_secret();
    let pay = |max: &str, rpc: &str| {
        let mut pay = farebox();
        pay.args(["pay", &m.url, "--max", max, "--solana-rpc", rpc])
            .env("FAREBOX_PRIVATE_KEY", &key);
        pay
    };
    assert!(exits(5, &mut pay("0.009", &node.process.url)).await.contains("over --max"));
    assert!(exits(7, &mut pay("0.01", &m.farebox.admin.base)).await.contains("nothing was paid"));
    for sales in 1..=2 {
        assert_eq!(succeeds(&mut pay("0.01", &node.process.url)).await, format!("call {sales}"));
        node.has_sold(&m, sales).await;
    }
}
