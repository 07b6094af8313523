use super::*;

/// Sends a request until it is out of doubt.
async fn decided(request: &RequestBuilder) -> Answer {
    eventually(async || {
        let answer = again(request).answer().await;
        if [503, 409].contains(&answer.status) { Err(answer.body) } else { Ok(answer) }
    })
    .await
}

#[tokio::test]
async fn an_intent_is_captured_once_after_its_buyer_confirms_and_its_secret_is_not_kept() {
    let shop = Shop::open().await;
    let entry = shop.entry(DIRECT).await;
    let request = shop.get().header(text(&entry["header"]), text(&entry["quote_token"]));
    again(&request).answer().await.fails(402, "payment_not_confirmed");
    shop.stripe.confirm(&entry["client_secret"]);
    assert!(once_in_100(request).await.header("payment-receipt").is_some());
    assert_eq!(shop.stripe.statuses(), ["succeeded"]);
    shop.has_sold("0.50", 1).await;
    assert!(
        !(String::from_utf8_lossy(&shop.m.farebox.dump()).into_owned() + &shop.m.farebox.log())
            .contains("hush")
    );
}

#[tokio::test]
async fn a_lost_reply_or_a_kept_500_is_503_with_no_challenge_and_then_one_charge() {
    for (ending, fault) in [
        ("intents", Fault::LoseReply),
        ("intents", Fault::Keep500),
        ("capture", Fault::LoseReply),
        ("capture", Fault::Keep500),
    ] {
        let shop = Shop::open().await;
        let request = if ending == "capture" {
            shop.confirmed().await
        } else {
            shop.charging(&shop.challenge().await, "spt_a")
        };
        shop.stripe.state.lock().fault = Some((ending, fault));
        let doubt = again(&request).answer().await;
        assert_eq!(
            (doubt.status, doubt.header("www-authenticate"), doubt.header("retry-after")),
            (503, None, Some("2"))
        );
        assert_eq!(
            (decided(&request).await.status, shop.stripe.statuses()),
            (200, vec!["succeeded".into()])
        );
        shop.has_sold("0.50", 1).await;
    }
}

#[tokio::test]
async fn stripe_overrules_what_the_operator_says_of_a_doubt() {
    let shop = Shop::open().await;
    let (request, admin) = (shop.confirmed().await, &shop.m.farebox.admin);
    shop.stripe.state.lock().failing = true;
    let id = text(&request.answer().await.json()["settlement"]);
    let path = format!("/v1/x402/doubts/{id}/resolution");
    let intent = text(&shop.stripe.state.lock().intents[0]["id"]);
    for (finding, problem) in [
        (json!({"outcome": "settled", "txHash": "pi_asdf"}), "no such PaymentIntent"),
        (json!({"outcome": "settled", "txHash": intent}), "has not succeeded"),
        (json!({"outcome": "refused"}), "has not failed"),
    ] {
        let refused = admin.post(&path, finding).await;
        assert!(refused.fails(409, "conflict").contains(problem), "{}", refused.body);
    }
}

#[tokio::test]
async fn a_crash_after_the_capture_ends_in_one_charge() {
    for ending in ["intents", "capture"] {
        let mut shop = Shop::open().await;
        let request = if ending == "capture" {
            shop.confirmed().await
        } else {
            shop.charging(&shop.challenge().await, "spt_a")
        };
        shop.stripe.state.lock().fault = Some((ending, Fault::Hang));
        let first = tokio::spawn(again(&request).try_answer());
        until("the capture", || shop.stripe.statuses() == ["succeeded"]).await;
        shop.m.farebox.kill().await;
        assert!(first.await.unwrap().is_err());
        shop.m.farebox.restart().await;
        assert_eq!(
            (decided(&request).await.status, shop.stripe.statuses()),
            (200, vec!["succeeded".into()])
        );
        shop.has_sold("0.50", 1).await;
    }
}

#[tokio::test]
async fn what_is_never_delivered_is_refunded_or_cancelled_in_shapes_that_stripes_types_allow() {
    let shop = Shop::with("[quotes]\nlife_ms = 4000").await;
    shop.stripe.state.lock().fault = Some(("refunds", Fault::LoseReply));
    let failed =
        shop.charging(&shop.challenge().await, "spt_a").header("x-status", 500).answer().await;
    assert_eq!((failed.status, failed.header("payment-receipt")), (500, None));
    assert_eq!(shop.confirmed().await.header("x-status", 404).answer().await.status, 404);
    drop(shop.confirmed().await);
    until("the cancel", || shop.stripe.statuses() == ["refunded", "refunded", "canceled"]).await;
    until("the end", || {
        shop.m.farebox.count("ledger", "intents")
            + shop.m.farebox.count("ledger", "settlements WHERE open")
            == 0
    })
    .await;
    shop.has_sold("0.00", 2).await;

    let calls = json!(shop.stripe.state.lock().calls).to_string();
    assert_eq!(succeeds(script("stripe_shapes.js").arg(calls)).await.trim(), "4 kinds of call");
}

#[tokio::test]
async fn anonymous_callers_get_few_intents() {
    let shop = Shop::with("intents_per_minute = 2").await;
    let ask =
        |from: &str| shop.get().header("accept-payment", DIRECT).header("x-forwarded-for", from);
    let mut statuses = Vec::new();
    for request in [
        ask("203.0.113.1"),
        ask("203.0.113.1"),
        ask("203.0.113.1"),
        ask("203.0.113.2"),
        ask("203.0.113.1").bearer_auth(shop.m.buyer.api.key.as_ref().unwrap()),
    ] {
        statuses.push(request.answer().await.status);
    }
    assert_eq!((statuses, shop.stripe.statuses().len()), (vec![402, 402, 429, 402, 402], 4));
}

#[tokio::test]
async fn a_price_that_a_card_cannot_pay_and_automatic_capture_are_refused() {
    let shop = Shop::open().await;
    for edit in [
        json!({"price": "0.49"}),
        json!({"price": "0.505"}),
        json!({"price": "1000000"}),
        json!({"methodPrices": {"POST": "0.01"}}),
        json!({"pathPrices": {"/a": "0.01"}}),
    ] {
        assert!(
            shop.m.edit(edit).await.fails(400, "invalid_request").contains("a card cannot pay")
        );
    }
    let config = "[stripe]\nsecret_key_env = 'A'\nnetwork_id = 'b'\ncapture_method = 'automatic'";
    assert_eq!(farebox_kit::Config::parse(config).unwrap_err().key, "stripe.capture_method");
    assert!(
        Market::open()
            .await
            .try_list(json!({"price": "1", "rails": ["stripe"]}))
            .await
            .fails(400, "invalid_request")
            .contains("not set up")
    );
}

#[tokio::test]
async fn a_repeat_that_stripe_cannot_read_does_not_disprove_the_first_charge() {
    let shop = Shop::open().await;
    shop.stripe.state.lock().fault = Some(("intents", Fault::LoseReply));
    shop.stripe.state.lock().outdated = true;
    assert_eq!(decided(&shop.charging(&shop.challenge().await, "spt_a")).await.status, 200);
    shop.has_sold("0.50", 1).await;
}

#[tokio::test]
async fn inquiries_about_forty_payments_keep_well_under_stripes_rate_limits() {
    let shop = Shop::open().await;
    shop.stripe.state.lock().failing = true;
    for number in 0..40 {
        let answer =
            shop.charging(&shop.challenge().await, &format!("spt_{number}")).answer().await;
        assert_eq!(answer.status, 503);
    }
    let (calls, started) = (|| shop.stripe.state.lock().calls.len(), std::time::Instant::now());
    let before = calls();
    until("more inquiries", || calls() >= before + 12).await;
    // A slow machine only lowers this rate.
    let per_second = (calls() - before) as f64 / started.elapsed().as_secs_f64();
    assert!(per_second < 8.0, "{per_second}");
}
