//! USDC on the real Solana runtime, behind a stand-in for its RPC server.

use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_wire::solana::{self, Instruction, Keypair, Transaction};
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

async fn behind_the_official_facilitator() -> (SolanaNode, Process, Relay, Market) {
    let node = SolanaNode::start().await;
    let official = node.official_facilitator().await;
    let relay = Relay::to(&official.url).await;
    let (facilitator, rpc) = (&relay.url, &node.process.url);
    let network =
        format!("[[networks]]\nid = {DEVNET:?}\nfacilitator = {facilitator:?}\nrpc = {rpc:?}");
    let m = node.market(&format!("{RECONCILE_OFTEN}{network}")).await;
    node.api.node("testFund", json!([solana_address(&m.seller), 0])).await;
    (node, official, relay, m)
}

#[tokio::test]
async fn what_wallets_add_to_a_transfer_is_judged_as_the_official_facilitator_judges_it() {
    let (node, official, relay, m) = behind_the_official_facilitator().await;
    let own = Farebox::start(
        &format!("[facilitator]\nopen = true\n{}", node.own(&node.process.url)),
        Mode::Suite,
    )
    .await;
    assert_eq!(node.buy(&m, &m.url).await["status"], 200);
    let stock = Payment(
        relay.calls.lock().last().unwrap().2.parse::<Value>().unwrap()["paymentPayload"].take(),
    );
    let sent = solana::Payment::from_payload(&stock.0["payload"]).unwrap();
    let transfer = sent.transfer().unwrap();
    let mut sales = 1;
    // After the compute budget: T is the transfer, M a memo and L a Lighthouse assertion.
    for (layout, valid) in [
        ("TMLL", true),
        ("TMLLL", true),
        ("TLLLM", true),
        ("TLLLL", true),
        ("TLLLLM", false),
        ("LTM", false),
    ] {
        let mut instructions = sent.0.instructions()[..2].to_vec();
        instructions[0].data = [&[2][..], &400_000_u32.to_le_bytes()].concat();
        let text = |program: &str| Instruction {
            program: program.parse().unwrap(),
            accounts: Vec::new(),
            data: layout.into(),
        };
        instructions.extend(layout.chars().map(|kind| match kind {
            'T' => sent.0.instructions()[2].clone(),
            'M' => text("MemoSq4gqABAXKb96qnH8TysNcWxMyWCqXgDLGmfcHr"),
            _ => text("L2TExMFKdjpN9kozasaurPirfHy9P8sbXoAN1qA3S95"),
        }));
        let built = Transaction::new(
            sent.0.signers(),
            &[transfer.source, transfer.destination],
            sent.0.blockhash(),
            instructions,
        );
        let built =
            STANDARD.encode(built.signed_by(&Keypair::from_seed(m.buyer.secret.0)).encode());
        let payment = stock.edited(|payment| payment["payload"]["transaction"] = built.into());
        for facilitator in [official.url.clone(), format!("{}/facilitator", own.admin.base)] {
            let verdict = Api::new(&facilitator).post("/verify", payment.order()).await.ok();
            assert_eq!(verdict["isValid"], valid, "{layout} at {facilitator}: {verdict}");
        }
        assert_eq!(
            m.buyer.pay(&m.url, &payment).await.status,
            if valid { 200 } else { 402 },
            "{layout}"
        );
        sales += u64::from(valid);
    }
    node.has_sold(&m, sales).await;
}

#[tokio::test]
async fn a_doubt_ends_though_the_payer_has_a_long_history_with_newer_kinds_of_transaction() {
    let (node, official, relay, m) = behind_the_official_facilitator().await;
    let clutter = async |count: u32, version: u8| {
        node.api.node("testClutter", json!([solana_address(&m.buyer), count, version])).await
    };
    relay.on("settle", Reaction::Say(504, String::new()));
    for (lands, ending) in [(true, "payment = 'settled'"), (false, "payment = 'refused'")] {
        assert_eq!(node.buy(&m, &m.url).await["status"], 503);
        let order = relay.calls.lock().last().unwrap().2.parse().unwrap();
        clutter(1, 1).await;
        if lands {
            assert_eq!(Api::new(&official.url).post("/settle", order).await.ok()["success"], true);
        }
        clutter(if lands { 1_200 } else { 250 }, 0).await;
        node.api.node("testSkip", json!([if lands { 0 } else { 200 }])).await;
        rows(&m, 1, ending).await;
        if lands {
            assert_eq!(node.buy(&m, &m.url).await["status"], 200);
        }
    }
    node.has_sold(&m, 1).await;
}

#[tokio::test]
async fn through_the_official_facilitator_a_lost_reply_is_found_on_chain_and_a_replay_is_spent() {
    let (node, _official, relay, m) = behind_the_official_facilitator().await;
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
