use futures_util::future::join_all;

use super::*;

/// Opens a stream, and reads its first words.
async fn begin(agent: &Agent, content: &str) -> reqwest::Response {
    let mut response =
        agent.api.request(Method::POST, MODEL).json(&streamed(content)).send().await.unwrap();
    while !str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap().contains("You said") {
    }
    response
}

#[tokio::test]
async fn a_refused_payment_leaves_the_debt_failed_and_it_can_be_paid_again() {
    let shop = Shop::open("", NO_NODE).await;
    let poor = Org::create(&shop.m.farebox.admin, "0").await;
    let agent = Agent { api: poor.api.clone(), signer: poor.signer.clone() };
    agent.api.post(MODEL, prompt("500 200")).await.ok();
    agent.owes(&["pending 0.000126"]).await;
    agent.buy(MODEL, &prompt("1 1")).await.rechallenges("insufficient_funds");
    agent.owes(&["failed 0.000126"]).await;

    // Neither a new price nor the end of the listing changes a debt.
    shop.as_operator(Method::PATCH, &shop.listings[2], json!({"inputPerMillion": "9"})).await.ok();
    shop.as_operator(Method::DELETE, &shop.listings[2], json!({})).await.ok();
    shop.m
        .farebox
        .admin
        .post("/v1/ledger/deposits", json!({"org": poor.id, "amount": "1", "ref": "a"}))
        .await
        .ok();
    assert_eq!(agent.buy(PAY_DEBT, &json!({})).await.ok()["paid"]["status"], "settled");
    assert_eq!(agent.api.post(PAY_DEBT, json!({})).await.ok(), json!({"more": false}));
    poor.has("0.999874", "0.00").await;
    assert_eq!((shop.m.at_rest().await["debts"].take(), shop.model.count()), (json!(1), 1));
}

#[tokio::test]
async fn a_model_or_a_node_that_is_taken_down_serves_nobody_and_its_debts_can_be_paid() {
    let shop = Shop::open("", NO_NODE).await;
    let buyer = shop.buyer();
    buyer.api.post(MODEL, prompt("500 200")).await.ok();
    buyer.buy(PURCHASE, &json!({})).await.ok();
    for listing in &shop.listings[1..] {
        shop.m
            .farebox
            .admin
            .post(&format!("{listing}/takedown"), json!({"reason": "a"}))
            .await
            .ok();
    }
    buyer.api.post(MODEL, prompt("1 1")).await.fails(403, "not_for_sale");
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "eth_chainId"});
    buyer.api.post("/rpc/eth/mainnet", call).await.fails(403, "not_for_sale");
    assert_eq!(buyer.buy(PAY_DEBT, &json!({})).await.ok()["paid"]["status"], "settled");
    assert_eq!(shop.model.count(), 1);
}

#[tokio::test]
async fn twenty_payments_at_once_for_one_debt_are_charged_once() {
    let shop = Shop::open("", NO_NODE).await;
    let (buyer, none) = (shop.buyer(), json!({}));
    buyer.api.post(MODEL, prompt("500 200")).await.ok();
    let terms = buyer.sign(PAY_DEBT, &none).await;
    let answers = join_all(
        (0..20).map(|_| buyer.paying(PAY_DEBT, &none, &terms.another(&buyer.signer)).answer()),
    )
    .await;
    assert_eq!(
        answers.iter().filter(|answer| answer.header("payment-response").is_some()).count(),
        1,
        "{answers:?}"
    );
    shop.m.buyer.has("0.999874", "0.00").await;
    shop.m.at_rest().await;
}

#[tokio::test]
async fn fifty_first_calls_at_once_stay_inside_the_debt_cap_and_newcomers_share_another() {
    let caps = "[metering]\nmax_calls_in_flight = 20\nmax_debt_per_payer = '0.001'\nmax_newcomer_debt = '0.0013'\nmax_debt = '0.0016'\n";
    let shop = Shop::open(caps, NO_NODE).await;
    let (agent, request) = (shop.signed_in(&new_signer()).await, prompt("50 1000 held"));
    let calls: Vec<_> = (0..50)
        .map(|_| tokio::spawn(agent.api.request(Method::POST, MODEL).json(&request).answer()))
        .collect();
    until("the refusals", || calls.iter().filter(|call| call.is_finished()).count() == 47).await;
    shop.model.release.cancel();
    for answer in join_all(calls).await.into_iter().flatten().filter(|answer| answer.status != 200)
    {
        answer.fails(429, "debt_cap");
    }
    agent.owes(&["pending 0.000287"; 3]).await;
    assert_eq!(shop.model.count(), 3);

    shop.signed_in(&new_signer()).await.api.post(MODEL, request.clone()).await.ok();
    let buyer = shop.buyer();
    buyer.api.post(MODEL, request.clone()).await.fails(429, "newcomer_cap");
    buyer.buy(PURCHASE, &json!({})).await.ok();
    buyer.api.post(MODEL, prompt(&"1 ".repeat(5000))).await.fails(400, "call_too_costly");
    let image = json!({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test/a"}}]}]});
    buyer.api.post(MODEL, image).await.fails(400, "call_too_costly");
    buyer.api.post(MODEL, request.clone()).await.ok();
    buyer.owes(&["pending 0.000287"]).await;
    shop.m.buyer.link().await;
    let other =
        Agent { api: shop.signed_in(&new_signer()).await.api, signer: buyer.signer.clone() };
    other.buy(PURCHASE, &json!({})).await.ok();
    other.api.post(MODEL, request).await.fails(429, "total_debt_cap");
}

#[tokio::test]
async fn a_request_whose_payment_was_not_needed_still_runs_once_under_its_key() {
    let shop = Shop::open("", NO_NODE).await;
    let (buyer, question) = (shop.buyer(), prompt("500 200"));
    buyer.api.post(MODEL, question.clone()).await.ok();
    let payment = buyer.sign(MODEL, &question).await;
    buyer.buy(PAY_DEBT, &json!({})).await.paid();
    let request = || {
        buyer
            .paying(MODEL, &question, &payment)
            .header("idempotency-key", "one-question-0001")
            .answer()
    };
    assert_eq!(request().await.header("payment-response"), None);
    request().await.fails(409, "answer_lost");
    buyer.owes(&["settled 0.000126", "pending 0.000126"]).await;
}

#[tokio::test]
async fn calls_in_flight_and_output_tokens_are_bounded() {
    let shop = Shop::open("[metering]\nmax_calls_in_flight = 2\n", NO_NODE).await;
    let buyer = shop.buyer();
    let mut request = prompt("0 0 broken");
    for (more, limit) in [
        (json!({"max_completion_tokens": 9000}), 1000),
        (json!({"n": 4}), 250),
        (json!({"max_tokens": 7}), 7),
    ] {
        request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        assert!(
            !buyer
                .api
                .post(MODEL, request.clone())
                .await
                .fails(502, "upstream_failed")
                .contains("hush")
        );
        let sent = shop.model.requests.lock().pop().unwrap();
        assert_eq!(
            json!([sent["model"], sent["max_tokens"], sent["max_completion_tokens"]]),
            json!(["Small-v1", limit, null])
        );
    }
    request["Max_Tokens"] = json!(9000);
    buyer.api.post(MODEL, request).await.fails(400, "invalid_request");
    buyer.owes(&[]).await;
    let _running = [begin(&buyer, "1 1 held").await, begin(&buyer, "1 1 held").await];
    buyer.api.post(MODEL, prompt("1 1")).await.fails(429, "too_many_calls");
}

#[tokio::test]
async fn a_stream_that_is_abandoned_or_reports_no_usage_is_billed() {
    let shop = Shop::open("", NO_NODE).await;
    let buyer = shop.buyer();
    drop(begin(&buyer, "500 200 held").await);
    shop.model.release.cancel();
    buyer.owes(&["pending 0.000126"]).await;

    // 67 bytes went in and 19 came out, which count as 17 and 5 tokens.
    let answer = buyer.buy(MODEL, &streamed("1 1 silent")).await;
    assert!(answer.body.ends_with("data: [DONE]\n\n") && !answer.paid().is_empty());
    buyer.owes(&["settled 0.000126", "pending 0.000004"]).await;
    let debt = buyer.api.get("/v1/metering/debts").await.ok()["debts"][0].take();
    assert_eq!(
        json!([debt["inputTokens"], debt["outputTokens"], debt["estimated"]]),
        json!([17, 5, true])
    );
}

#[tokio::test]
async fn a_kill_in_the_middle_of_a_stream_bills_what_was_streamed_once() {
    let mut shop = Shop::open("", NO_NODE).await;
    let buyer = shop.buyer();
    let _stream = begin(&buyer, "500 200 held").await;
    for _ in 0..2 {
        shop.m.farebox.kill().await;
        shop.m.farebox.books_balance().await;
        shop.m.farebox.restart().await;
        buyer.owes(&["pending 0.000003"]).await;
    }
    buyer.buy(MODEL, &prompt("500 200")).await.paid();
    buyer.owes(&["settled 0.000003", "pending 0.000126"]).await;
    shop.m.at_rest().await;
}

#[tokio::test]
async fn a_kill_between_settling_and_clearing_a_debt_clears_it_and_the_retry_is_served() {
    let mut shop = Shop::open(RECONCILE_OFTEN, NO_NODE).await;
    let (buyer, next) = (shop.buyer(), prompt("1000 0"));
    buyer.api.post(MODEL, prompt("500 200")).await.ok();
    let payment = buyer.sign(MODEL, &next).await;
    let request =
        || buyer.paying(MODEL, &next, &payment).header("idempotency-key", "one-question-0001");
    let stall = shop.m.farebox.stall("metering");
    tokio::spawn(request().try_answer());
    until("the settlement", || {
        shop.m.farebox.count("ledger", "settlements WHERE payment = 'settled'") == 1
    })
    .await;
    shop.m.farebox.kill().await;
    drop(stall);
    shop.m.farebox.restart().await;
    shop.m.at_rest().await;
    buyer.owes(&["settled 0.000126"]).await;
    assert_eq!(request().answer().await.ok(), request().answer().await.ok());
    buyer.owes(&["settled 0.000126", "pending 0.00014"]).await;
    assert_eq!(shop.model.count(), 2);
}

#[tokio::test]
async fn tampered_credits_or_debts_fail_the_audit() {
    for (tampering, complaint) in [
        ("UPDATE accounts SET credits = credits + 1", "its credits differ"),
        ("DELETE FROM grants", "neither is on record"),
        ("UPDATE grants SET account = 'other'", "no settled claim paid for"),
        ("UPDATE calls SET cost = 1", "not that of its tokens"),
        ("UPDATE calls SET state = 'settled'", "settled with no payment"),
    ] {
        let shop = Shop::open("", NO_NODE).await;
        shop.buyer().buy(PURCHASE, &json!({})).await.ok();
        shop.buyer().api.post(MODEL, prompt("500 200")).await.ok();
        shop.m.farebox.sql("metering", tampering);
        let complaints = exits(1, &mut shop.m.farebox.on_stores(&["verify"])).await;
        assert!(complaints.contains(complaint), "{tampering}: {complaints}");
    }
}

#[tokio::test]
async fn a_call_that_paid_a_debt_is_not_run_again_by_a_repeat_that_has_none_to_pay() {
    let shop = Shop::open("", NO_NODE).await;
    let buyer = Agent { api: shop.m.buyer.auto_paying("1").await, ..shop.buyer() };
    buyer.api.post(MODEL, prompt("500 200")).await.ok();
    let request = buyer.api.request(Method::POST, MODEL).json(&prompt("500 200 held"));
    let ask =
        || request.try_clone().unwrap().header("idempotency-key", "one-question-0001").answer();
    let (first, ()) = tokio::join!(ask(), async {
        until("the second call", || shop.model.count() == 2).await;
        ask().await.fails(409, "payment_in_flight");
        shop.model.release.cancel();
    });
    buyer.owes(&["settled 0.000126", "pending 0.000126"]).await;
    assert_eq!(ask().await.ok(), first.ok());
    buyer.api.post(PAY_DEBT, json!({})).await.ok();
    ask().await.fails(409, "answer_lost");
    assert_eq!(shop.model.count(), 2);
}
