//! Facilitators that refuse, lie or lose their answer, in the default order.

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::*;

#[tokio::test]
async fn a_facilitator_that_reports_success_for_every_duplicate_gets_one_handler_run() {
    let Remote { m, relay, .. } = &Remote::open("", false).await;
    let answer = json!({"success": true, "transaction": "0xab", "network": SEPOLIA, "extensions": {"own": 1}});
    relay.on("settle", Reaction::Say(200, answer.to_string()));
    let payment = m.buyer.sign(&m.url).await;
    let answers = join_all((0..100).map(|_| m.buyer.pay(&m.url, &payment))).await;
    let served: Vec<_> = answers.iter().filter(|answer| answer.status == 200).collect();
    assert_eq!((served.len(), m.upstream.count(), relay.count("settle")), (1, 1, 1));
    assert_eq!(served[0].decoded("payment-response"), answer);
    let calls = relay.calls.lock();
    assert!(
        calls.iter().all(|(path, _, body)| ["/api/v2/verify", "/api/v2/settle"].contains(&&**path)
            && *body == calls[0].2)
    );
}

#[tokio::test]
async fn after_a_lost_settle_reply_a_client_that_calls_again_is_served_and_has_paid_once() {
    for rpc in [true, false] {
        let Remote { anvil, m, relay, .. } = &Remote::open("", rpc).await;
        for (sales, loss) in [(1, Reaction::Drop), (2, Reaction::Replace(504, String::new()))] {
            relay.on("settle", loss);
            let first = stock_client("x402_fetch.js", &m.buyer, &m.url).await;
            // With an RPC the rail finds the transfer at once.
            if !(rpc && first["status"] == 200) {
                assert_eq!((&first["status"], m.upstream.count() as u64), (&json!(503), sales - 1));
                relay.mend();
                assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.url).await["status"], 200);
            }
            anvil.has_sold(m, sales).await;
            assert_eq!(m.upstream.count() as u64, sales);
        }
    }
}

#[tokio::test]
async fn reconcile_settles_doubt_from_the_chain_and_a_buyer_with_nothing_left_is_served() {
    let Remote { anvil, m, relay, .. } = &Remote::open("", true).await;
    m.edit(json!({"price": "1"})).await.ok();
    relay.on("settle", Reaction::Say(504, String::new()));
    let payment = m.buyer.sign(&m.url).await;
    is_in_doubt(&m.buyer.pay(&m.url, &payment).await);
    is_in_doubt(&m.buyer.buy(&m.url).await);
    let transaction = anvil.broadcast(&payment).await;
    rows(m, 1, "payment = 'settled'").await;
    assert_eq!(m.buyer.buy(&m.url).await.paid(), transaction);
    anvil.has_sold(m, 100).await;
}

#[tokio::test]
async fn an_ambiguous_answer_is_in_doubt_until_an_operator_resolves_it() {
    let Remote { m, relay, .. } = &Remote::open("", false).await;
    let with = |name: &str, value: &str| {
        let mut answer = settled("0xab");
        answer[name] = value.into();
        Reaction::Say(200, answer.to_string())
    };
    let (mut payments, admin) = (Vec::new(), &m.farebox.admin);
    for (index, answer) in [
        Reaction::Say(200, "<html>OK</html>".into()),
        Reaction::Say(503, settled("0xab").to_string()),
        with("network", "eip155:8453"),
        with("amount", "1"),
        with("payer", &m.seller.signer.address().to_string()),
        refused("settlement_pending"),
    ]
    .into_iter()
    .enumerate()
    {
        relay.on("settle", answer);
        let url = m.at(&format!("/{index}"));
        let payment = m.buyer.sign(&url).await;
        is_in_doubt(&m.buyer.pay(&url, &payment).await);
        payments.push((url, payment));
    }
    // A refusal of a second ask says nothing about the first.
    relay.on("settle", refused("insufficient_funds"));
    is_in_doubt(&m.buyer.pay(&payments[0].0, &payments[0].1).await);
    assert_eq!((doubts(m).await.len(), m.upstream.count()), (6, 0));
    m.seller.api.get("/v1/x402/doubts").await.fails(403, "forbidden");

    let resolve = async |index: usize, finding| {
        admin.post(&format!("/v1/x402/doubts/{}/resolution", payments[index].1.id()), finding).await
    };
    resolve(0, json!({"outcome": "settled"})).await.fails(400, "invalid_request");
    let hash = B256::repeat_byte(0xcd).to_string();
    resolve(0, json!({"outcome": "settled", "txHash": hash})).await.ok();
    resolve(0, json!({"outcome": "refused"})).await.fails(409, "conflict");
    assert_eq!(m.buyer.buy(&payments[0].0).await.paid(), hash);
    assert_eq!(doubts(m).await.len(), 5);
}

#[tokio::test]
async fn with_an_rpc_the_chain_overrules_the_operator() {
    let Remote { anvil, m, relay, node, .. } = &Remote::open("", true).await;
    relay.on("settle", Reaction::Say(504, String::new()));
    let payment = m.buyer.sign(&m.url).await;
    is_in_doubt(&m.buyer.pay(&m.url, &payment).await);
    let lookalike = anvil.transfer(m.buyer.signer.address(), m.seller.signer.address(), CENT).await;
    let path = format!("/v1/x402/doubts/{}/resolution", payment.id());
    let say_paid =
        || m.farebox.admin.post(&path, json!({"outcome": "settled", "txHash": lookalike}));
    assert!(say_paid().await.fails(409, "conflict").contains("no transfer for this payment"));
    node.rule(|_, _| Reaction::Say(500, String::new()));
    assert!(say_paid().await.fails(503, "unavailable").contains("cannot be checked"));
}

#[tokio::test]
async fn a_refusal_is_402_and_an_outage_before_the_claim_is_503() {
    let Remote { anvil, m, relay, .. } = &Remote::open("", true).await;
    let poor = Org { api: m.buyer.api.clone(), ..Org::create(&m.farebox.admin, "0").await };
    relay.on("settle", refused("insufficient_funds"));
    for buyer in [&m.buyer, &poor] {
        let answer = buyer.buy(&m.url).await;
        answer.rechallenges("insufficient_funds");
        assert_eq!(answer.decoded("payment-response")["success"], false);
    }
    for (status, body) in [
        (500, "{}"),
        (401, r#"{"isValid":false,"invalidReason":"who"}"#),
        (200, "<html>"),
        (200, "{}"),
    ] {
        relay.on("verify", Reaction::Say(status, body.into()));
        m.buyer.buy(&m.url).await.fails(503, "unavailable");
    }
    assert_eq!((relay.count("settle"), m.upstream.count()), (1, 0));
    anvil.has_sold(m, 0).await;
}

#[tokio::test]
async fn what_happens_on_chain_between_verify_and_settle_decides() {
    let Remote { anvil, m, relay, .. } = &Remote::open("", true).await;
    for (settles, case) in [(1, "broadcast"), (2, "cancelled"), (3, "spent on another payee")] {
        let (payment, release) = (m.buyer.sign(&m.url).await, CancellationToken::new());
        relay.on("settle", Reaction::After(release.clone()));
        let (answer, transaction) = tokio::join!(m.buyer.pay(&m.url, &payment), async {
            until("the call", || relay.count("settle") == settles).await;
            let _release = release.drop_guard();
            match case {
                "broadcast" => return anvil.broadcast(&payment).await,
                "cancelled" => anvil.cancel(&payment, &m.buyer.signer).await,
                _ => drop(
                    anvil
                        .broadcast(
                            &payment.resigned(&m.buyer.signer, |signed| signed.to = signed.from),
                        )
                        .await,
                ),
            }
            String::new()
        });
        match case {
            "broadcast" => assert_eq!(answer.paid(), transaction),
            _ => answer.rechallenges("invalid_exact_evm_nonce_already_used"),
        }
    }
    assert_eq!(m.upstream.count(), 1);
    anvil.has_sold(m, 1).await;
}

#[tokio::test]
async fn a_facilitator_that_vouches_for_an_old_or_unrelated_transfer_is_not_believed() {
    let Remote { anvil, m, relay, .. } = &Remote::open("facilitator_timeout_ms = 3000", true).await;
    let copied = m.buyer.sign(&m.url).await;
    let old = settled(&anvil.broadcast(&copied).await).to_string();
    relay.rule(move |call, _| {
        Reaction::Say(
            200,
            if call == "verify" { r#"{"isValid":true}"#.into() } else { old.clone() },
        )
    });
    m.buyer.pay(&m.url, &copied).await.rechallenges("invalid_exact_evm_nonce_already_used");
    assert_eq!(relay.count("settle"), 0);

    // The transaction that it names moved the same amount between the same two parties.
    is_in_doubt(&m.buyer.buy(&m.url).await);
    anvil.api.node("evm_increaseTime", json!([400])).await;
    anvil.api.node("evm_mine", json!([])).await;
    rows(m, 1, "payment = 'refused'").await;
    assert_eq!(m.upstream.count(), 0);
}

#[tokio::test]
async fn a_failed_delivery_stays_redeemable_and_is_then_owed() {
    let timers = "handler_timeout_ms = 1000\nlease_ms = 5000\nrefund_window_ms = 5001";
    let Remote { anvil, m, .. } = &Remote::open(timers, true).await;
    let fail = async || {
        m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).header("x-status", 500).answer().await
    };
    assert_eq!(fail().await.status, 500);
    m.buyer.buy(&m.url).await.paid();
    anvil.has_sold(m, 1).await;
    let id = fail().await.header("x-farebox-settlement").unwrap().to_owned();
    rows(m, 1, "payment = 'owed'").await;
    assert_eq!(
        json!([doubts(m).await[0]["id"], m.seller.receipt(&id).await.ok()["status"]]),
        json!([id, "owed"])
    );
}

#[tokio::test]
async fn after_a_crash_with_the_transfer_sent_the_same_payment_is_served() {
    let mut remote = Remote::open("", true).await;
    let Remote { anvil, m, relay, .. } = &mut remote;
    let (payment, release) = (m.buyer.sign(&m.url).await, CancellationToken::new());
    relay.on("settle", Reaction::After(release));
    tokio::spawn(m.buyer.paying(&m.url, &payment).try_answer());
    until("the call", || relay.count("settle") == 1).await;
    m.farebox.kill().await;
    let transaction = anvil.broadcast(&payment).await;
    m.farebox.restart().await;
    assert_eq!(m.buyer.pay(&m.url, &payment).await.paid(), transaction);
    m.leases_end().await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    anvil.has_sold(m, 1).await;
}
