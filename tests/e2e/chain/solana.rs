//! USDC on the real Solana runtime, behind a stand-in for its RPC server.

use farebox_wire::solana::Keypair;
use futures_util::future::join_all;

use super::*;

async fn a_payment_that_cannot_be_sent() -> (SolanaNode, Relay, Market) {
    let node = SolanaNode::start().await;
    let relay = Relay::to(&node.process.url).await;
    let m = node
        .market(&format!(
            "{RECONCILE_OFTEN}facilitator_timeout_ms = 3000\n{}",
            node.own(&relay.url)
        ))
        .await;
    node.api.node("testFund", json!([solana_address(&m.seller), 0])).await;
    relay.on("sendTransaction", Reaction::Say(502, String::new()));
    assert_eq!(node.buy(&m, &m.url).await["status"], 503);
    (node, relay, m)
}

#[tokio::test]
async fn x402_svm_pays_and_a_known_payees_account_is_created_once() {
    let node = SolanaNode::start().await;
    let m = node.market(&node.own(&node.process.url)).await;
    for result in join_all((0..3).map(|_| node.buy(&m, &m.url))).await {
        assert_eq!(
            json!([result["status"], result["receipt"]["network"]]),
            json!([200, DEVNET]),
            "{result}"
        );
    }
    node.has_sold(&m, 3).await;
    assert_eq!(node.transactions().await, 4);
    assert_eq!(
        m.seller.receipt(&m.upstream.settlements()[0]).await.ok()["from"],
        solana_address(&m.buyer)
    );

    node.api.node("testClose", json!([solana_address(&m.seller)])).await;
    assert!(text(&node.buy(&m, &m.url).await["body"]).contains("recipient_account_missing"));
    node.api.node("testFund", json!([solana_address(&m.buyer), CENT - 1])).await;
    assert!(text(&node.buy(&m, &m.url).await["body"]).contains("insufficient_funds"));
    assert_eq!((node.transactions().await, m.upstream.count()), (json!(4), 3));
}

#[tokio::test]
async fn a_transaction_stored_before_a_crash_is_sent_after_it_and_serves_the_buyer_once() {
    let (node, relay, mut m) = a_payment_that_cannot_be_sent().await;
    m.farebox.kill().await;
    relay.mend();
    m.farebox.restart().await;
    rows(&m, 1, "payment = 'settled'").await;
    assert_eq!(node.buy(&m, &m.url).await["status"], 200);
    node.has_sold(&m, 1).await;
}

#[tokio::test]
async fn through_the_official_facilitator_a_lost_reply_is_found_on_chain_and_a_replay_is_spent() {
    let node = SolanaNode::start().await;
    let mut official = script("official_facilitator.js");
    official
        .env("NETWORK", DEVNET)
        .env("RPC", &node.process.url)
        .env("PRIVATE_KEY", B256::new(node.seed).to_string());
    let official = Process::start(&mut official).await.unwrap();
    let relay = Relay::to(&official.url).await;
    let m = node
        .market(&format!(
            "[[networks]]\nid = {DEVNET:?}\nfacilitator = {:?}\nrpc = {:?}",
            relay.url, node.process.url
        ))
        .await;
    node.api.node("testFund", json!([solana_address(&m.seller), 0])).await;
    for (sales, reaction) in [(1, Reaction::Pass), (2, Reaction::Drop)] {
        relay.on("settle", reaction);
        let result = node.buy(&m, &m.url).await;
        assert_eq!(result["status"], 200, "{result}");
        node.has_sold(&m, sales).await;
    }
    let sent = Payment(
        relay.calls.lock().last().unwrap().2.parse::<Value>().unwrap()["paymentPayload"].take(),
    );
    let replay =
        m.buyer.api.anonymous().at(Method::POST, &m.url).header("payment-signature", sent.header());
    replay.body("a question").answer().await.is_spent(&m.upstream.settlements()[1]);
}

#[tokio::test]
async fn a_transaction_that_never_lands_is_refused_only_once_the_chain_has_left_it_behind() {
    let (node, relay, mut m) = a_payment_that_cannot_be_sent().await;
    // Neither a new fee payer nor a blockhash that the node does not know decides it.
    m.farebox.kill().await;
    std::fs::write(
        node.keys.path().join("key"),
        json!([[1; 32], Keypair::from_seed([1; 32]).key().0].concat()).to_string(),
    )
    .unwrap();
    m.farebox.restart().await;
    node.api.node("testSkip", json!([0])).await;
    let looks = relay.count("getBlockTime");
    until("more looks", || relay.count("getBlockTime") > looks + 3).await;
    assert_eq!(doubts(&m).await.len(), 1);
    node.api.node("testSkip", json!([200])).await;
    rows(&m, 1, "payment = 'refused' AND reason LIKE '%expired'").await;
    node.has_sold(&m, 0).await;
}
