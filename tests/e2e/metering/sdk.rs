//! `sdk-gen/agent`, driven by `tests/clients/agent.js`.

use super::*;

async fn run(shop: &Shop, scenario: &str, settings: &[(&str, &str)]) -> Value {
    let mut agent = script("agent.js");
    agent
        .arg(scenario)
        .env("URL", &shop.m.buyer.api.base)
        .env("PRIVATE_KEY", shop.m.buyer.secret.to_string());
    succeeds(agent.envs(settings.iter().copied())).await.parse().unwrap()
}

/// The chain has no floor, so that each debt is asked for by itself.
async fn on_anvil(config: &str) -> (Anvil, Shop) {
    let anvil = Anvil::start().await;
    let market =
        anvil.market(&format!("{config}{}min_amount = '0'", anvil.own(&anvil.api.base))).await;
    let shop = Shop::within(market, &anvil.api.base).await;
    (anvil, shop)
}

#[tokio::test]
async fn one_call_signs_in_buys_credits_on_anvil_and_returns_the_nodes_answer() {
    let (anvil, shop) = on_anvil("").await;
    let seen = run(&shop, "call", &[]).await;
    assert_eq!(seen["block"], anvil.api.node("eth_blockNumber", json!([])).await);
    assert_eq!(
        json!([seen["error"], seen["credits"], seen["payments"]]),
        json!(["RpcError rpc_error", 48, 1])
    );
    assert_eq!(seen["receipts"][0]["txHash"], anvil.used().await[0].1);
    anvil.has_sold(&shop.m, 1).await;
}

#[tokio::test]
async fn a_solana_wallet_signs_in_and_pays_for_an_evm_node() {
    let (anvil, node) = (Anvil::start().await, SolanaNode::start().await);
    let shop = Shop::within(node.market(&node.own(&node.process.url)).await, &anvil.api.base).await;
    let seen = run(&shop, "call", &[("SOLANA_RPC", &node.process.url)]).await;
    assert_eq!(seen["block"], anvil.api.node("eth_blockNumber", json!([])).await);
    assert_eq!(seen["receipts"][0]["network"], DEVNET);
    node.has_sold(&shop.m, 1).await;
}

#[tokio::test]
async fn the_openai_client_makes_ten_calls_and_each_402_is_the_cost_of_the_one_before() {
    let (anvil, shop) = on_anvil("").await;
    let seen = run(&shop, "openai", &[]).await;
    let tokens = (0..10u64).map(|call| (500 + 37 * call, 200 + 11 * call));
    let costs: Vec<_> =
        tokens.clone().map(|(input, output)| (input * 14 + output * 28 + 50) / 100).collect();
    assert_eq!(costs[0], 126);
    assert_eq!(seen["asked"], costs.iter().map(u64::to_string).collect::<Value>());
    assert_eq!(
        seen["texts"],
        tokens.map(|(input, output)| format!("You said {input} {output}")).collect::<Value>()
    );
    assert_eq!(anvil.balance(shop.m.seller.signer.address()).await, costs.iter().sum::<u64>());
    assert!(seen["debts"].as_array().unwrap().iter().all(|debt| debt["status"] == "settled"));
    assert_eq!(shop.m.at_rest().await["payments"], json!({"delivered": 10}));
}

#[tokio::test]
async fn calls_at_the_same_time_buy_one_bundle_and_pay_each_debt_once_with_an_api_key() {
    let anvil = Anvil::start().await;
    let shop = Shop::open("", &anvil.api.base).await;
    let seen = run(&shop, "crowd", &[("API_KEY", shop.m.buyer.api.key.as_ref().unwrap())]).await;
    assert_eq!(seen["credits"], 20);
    // A cent, and 126, 196, 336, 476 and 616 millionths.
    shop.m.buyer.has("0.98825", "0.00").await;
}

#[tokio::test]
async fn through_an_expired_token_a_503_and_a_lost_answer_no_second_payment_is_signed() {
    let (anvil, shop) = on_anvil("[sign_in]\naccess_ms = 3000\n").await;
    let seen = run(&shop, "faults", &[]).await;
    assert_eq!(
        json!([seen["balance"], seen["text"], seen["payments"]]),
        json!([50, "You said 600 200", 2]),
        "{seen}"
    );
    assert!(
        seen["sent"].as_u64() >= Some(8)
            && seen["paths"].as_array().unwrap().contains(&json!("/v1/iam/sessions/refresh"))
    );
    assert_eq!((anvil.used().await.len(), shop.model.count()), (2, 2));

    let seen = run(&shop, "pending", &[]).await;
    assert_eq!(
        json!([seen["first"], seen["balance"], seen["payments"]]),
        json!(["PaymentPendingError payment_pending", 100, 1])
    );
}

#[tokio::test]
async fn the_cap_the_budget_and_each_refusal_have_a_typed_error() {
    let (anvil, shop) = on_anvil("").await;
    let seen = run(&shop, "limits", &[]).await;
    let errors = [
        "InsufficientCreditsError insufficient_credits",
        "SpendLimitError payment_cap",
        "AuthError unauthorized",
        "PaymentRequiredError no_way_to_pay",
        "FareboxError foreign_url",
        "none",
        "PaymentRequiredError payment_required",
    ];
    assert_eq!(seen["errors"], json!(errors));
    assert_eq!(
        seen["purchases"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|error| *error == "SpendLimitError budget")
            .count(),
        2
    );
    anvil.has_sold(&shop.m, 2).await;
}

#[tokio::test]
async fn its_limits_hold_for_a_key_that_could_pay_by_itself() {
    let shop = Shop::open("", NO_NODE).await;
    let key = shop.m.buyer.auto_paying("1").await.key.unwrap();
    assert_ne!(run(&shop, "thrift", &[("API_KEY", &key)]).await["error"], "none");
    shop.m.has_sold(0).await;
}
