//! What real facilitators and nodes answer when they are in trouble.

use super::*;

fn failure(status: u16, reason: &str, transaction: &str) -> Reaction {
    let answer = json!({"success": false, "errorReason": reason, "transaction": transaction, "network": SEPOLIA});
    Reaction::Say(status, answer.to_string())
}

fn last_payment(relay: &Relay) -> Payment {
    Payment(relay.calls.lock().last().unwrap().2.parse::<Value>().unwrap()["paymentPayload"].take())
}

#[tokio::test]
async fn a_failure_that_is_not_known_to_be_final_is_in_doubt_and_served_once_it_lands() {
    let Remote { anvil, m, relay, .. } = &Remote::open("", true).await;
    for (sales, reason) in [
        (1, "settle_exact_node_failure"),
        (2, "unknown_error"),
        (3, "invalid_exact_evm_failed_to_execute_transfer"),
    ] {
        relay.on("settle", failure(400, reason, ""));
        let first = stock_client("x402_fetch.js", &m.buyer, &m.url).await;
        assert!(
            first["status"] == 503 && !text(&first["body"]).contains("nothing was charged"),
            "{first}"
        );
        anvil.broadcast(&last_payment(relay)).await;
        assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.url).await["status"], 200);
        anvil.has_sold(m, sales).await;
    }
}

#[tokio::test]
async fn a_facilitator_that_cannot_verify_is_an_outage_and_not_the_buyers_fault() {
    let Remote { m, relay, .. } = &Remote::open("", false).await;
    for (reason, status) in [
        ("invalid_exact_evm_failed_to_get_balance", 503),
        ("invalid_exact_evm_token_name_mismatch", 503),
        ("invalid_exact_evm_payload_authorization_from_address_kyt", 402),
    ] {
        relay.on(
            "verify",
            Reaction::Say(400, json!({"isValid": false, "invalidReason": reason}).to_string()),
        );
        assert_eq!(
            stock_client("x402_fetch.js", &m.buyer, &m.url).await["status"],
            status,
            "{reason}"
        );
        assert!(status == 402 || m.farebox.log().contains(reason));
    }
}

#[tokio::test]
async fn a_settlement_that_was_turned_away_unread_is_never_sent_for_a_buyer_who_has_left() {
    let timers = "handler_timeout_ms = 1000\nlease_ms = 2000\nrefund_window_ms = 2001";
    let Remote { anvil, m, relay, .. } = &Remote::open(timers, false).await;
    for (status, body) in
        [(401, "Unauthorized"), (429, "{}"), (402, r#"{"errorType":"payment_method_required"}"#)]
    {
        relay.on("settle", Reaction::Say(status, body.into()));
        m.buyer.buy(&m.at(&format!("/{status}"))).await.fails(503, "unavailable");
        assert!(m.farebox.log().contains(&format!("status {status}")));
    }
    relay.mend();
    rows(m, 3, "payment = 'refused'").await;
    assert_eq!(relay.count("settle"), 3);
    anvil.has_sold(m, 0).await;
}

#[tokio::test]
async fn the_hash_of_a_pending_settlement_is_shown_and_can_be_looked_up() {
    let Remote { m, relay, .. } = &Remote::open("", false).await;
    let hash = B256::repeat_byte(0xab).to_string();
    relay.on("settle", failure(400, "settlement_pending", &hash));
    let answer = m.buyer.buy(&m.url).await;
    is_in_doubt(&answer);
    assert_eq!(json!([answer.json()["txHash"], doubts(m).await[0]["txHash"]]), json!([hash, hash]));
    let found = m.farebox.admin.get(&format!("/v1/x402/timelines?query={hash}")).await.ok();
    assert_eq!(found["timelines"][0]["receipt"]["id"], answer.json()["settlement"]);
    assert!(found["timelines"][0]["events"].to_string().contains(&hash));
}

#[tokio::test]
async fn a_node_that_gives_logs_for_only_ten_blocks_at_a_time_still_ends_every_doubt() {
    let Remote { anvil, m, relay, node, .. } = &Remote::open("", true).await;
    let mine = async |blocks: u64| anvil.api.node("anvil_mine", json!([blocks, 0])).await;
    mine(100).await;
    node.rule(|call, body| {
        let end = |name: &str| quantity(&body["params"][0][name]);
        match call == "eth_getLogs" && end("toBlock") - end("fromBlock") >= 10 {
            true => node_error(
                400,
                -32600,
                "You can make eth_getLogs requests with up to a 10 block range",
            ),
            false => Reaction::Pass,
        }
    });
    assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.url).await["status"], 200);
    assert_eq!(node.count("eth_getLogs"), 0);

    // No transaction is named, and it lands further on than one search goes.
    relay.on("settle", Reaction::Say(504, String::new()));
    let payment = m.buyer.sign(&m.url).await;
    is_in_doubt(&m.buyer.pay(&m.url, &payment).await);
    mine(800).await;
    let transaction = anvil.broadcast(&payment).await;
    rows(m, 1, "payment = 'settled'").await;
    assert_eq!(m.buyer.buy(&m.url).await.paid(), transaction);
    anvil.has_sold(m, 2).await;
}

#[tokio::test]
async fn serve_and_sell_say_at_start_up_that_a_facilitator_cannot_work() {
    let (relay, folder) = (Relay::to("http://127.0.0.1:9").await, tempfile::tempdir().unwrap());
    let kinds = |network: &str| {
        json!({"kinds": [{"x402Version": 2, "scheme": "exact", "network": network}]}).to_string()
    };
    for (supported, verify_status, complaint) in [
        ((200, kinds(SEPOLIA)), 401, "status 401: it does not accept our credentials"),
        ((200, kinds("eip155:1")), 400, "does not list the exact scheme"),
        ((404, "<html>".into()), 404, "check the URL"),
    ] {
        relay.rule(move |call, _| match call {
            "supported" => Reaction::Say(supported.0, supported.1.clone()),
            _ => Reaction::Say(verify_status, String::new()),
        });
        let config = format!(
            "beta = ['x402']\n[[networks]]\nid = {SEPOLIA:?}\nfacilitator = {:?}",
            relay.url
        );
        assert!(Farebox::start(&config, Mode::Suite).await.log().contains(complaint));
        let mut sell = farebox();
        sell.current_dir(&folder).args([
            "sell",
            "builtin:hello",
            "--price",
            PRICE,
            "--network",
            SEPOLIA,
        ]);
        sell.args(["--pay-to", &USDC.to_string(), "--facilitator", &relay.url, "--listen", "0"]);
        assert!(exits(2, &mut sell).await.contains(complaint));
    }
}
