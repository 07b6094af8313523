//! One payment, one delivery.

use futures_util::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn a_spent_payment_never_runs_the_handler() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    assert_eq!(m.buyer.pay(&m.url, &payment).await.paid(), payment.id());
    m.has_sold(1).await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    assert_eq!(m.upstream.count(), 1);
    m.has_sold(1).await;
}

#[tokio::test]
async fn one_payment_sent_100_times_at_once_is_one_charge_and_one_call() {
    let m = Market::open().await;
    // With funds for exactly one, a twin must not be told to pay again for want of funds.
    let buyer = Org::create(&m.farebox.admin, PRICE).await;
    let payment = buyer.sign(&m.url).await;
    let answers = join_all((0..100).map(|_| buyer.pay(&m.url, &payment))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 1);
    for answer in answers.iter().filter(|answer| answer.status != 200) {
        assert!(
            [402, 409].contains(&answer.status) && answer.header("payment-required").is_none(),
            "{answer:?}"
        );
    }
    assert_eq!(m.upstream.count(), 1);
    buyer.has("0.00", "0.00").await;
    m.seller.has(PRICE, "0.00").await;
}

#[tokio::test]
async fn of_100_payments_against_funds_for_10_exactly_10_are_served() {
    let m = Market::open().await;
    let buyer = Org::create(&m.farebox.admin, "0.10").await;
    let first = buyer.sign(&m.url).await;
    let payments: Vec<_> = (0..100).map(|_| first.another(&buyer.signer)).collect();
    let answers = join_all(payments.iter().map(|payment| buyer.pay(&m.url, payment))).await;
    let (served, refused): (Vec<_>, Vec<_>) =
        answers.iter().partition(|answer| answer.status == 200);
    assert_eq!((served.len(), m.upstream.count()), (10, 10));
    refused.iter().for_each(|answer| answer.rechallenges("insufficient_funds"));
    buyer.has("0.00", "0.00").await;
    m.seller.has("0.10", "0.00").await;
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn a_payment_whose_funds_go_after_it_is_verified_serves_nothing_and_stays_refused() {
    let m = Market::open().await;
    let buyer = Org::create(&m.farebox.admin, "0.02").await;
    buyer.buy(&m.url).await.paid();
    m.at_rest().await;
    // The rail remembers that a cent is left, so only its write finds that it has gone.
    let payout = json!({"amount": PRICE, "destination": "a bank", "ref": "a"});
    buyer.api.post("/v1/ledger/payouts", payout).await.ok();
    // No write comes before the handler of a listing that serves first, so there it looks again.
    buyer
        .buy(&m.list(json!({"flow": "authorization"})).await)
        .await
        .rechallenges("insufficient_funds");
    let payment = buyer.sign(&m.url).await;
    let refusal = buyer.pay(&m.url, &payment).await;
    refusal.rechallenges("insufficient_funds");
    let response = refusal.decoded("payment-response");
    assert_eq!(
        (&response["success"], &response["errorReason"]),
        (&json!(false), &json!("insufficient_funds"))
    );
    assert_eq!(m.upstream.count(), 1);
    buyer.receipt(&payment.id()).await.fails(404, "not_found");

    m.farebox
        .admin
        .post("/v1/ledger/deposits", json!({"org": buyer.id, "amount": "1", "ref": "more"}))
        .await
        .ok();
    buyer.pay(&m.url, &payment).await.rechallenges("insufficient_funds");
    assert_eq!(buyer.api.get("/v1/ledger/balance").await.ok()["available"], "1.00");
}

#[tokio::test]
async fn the_database_itself_refuses_a_second_claim_with_one_id() {
    let m = Market::open().await;
    for _ in 0..2 {
        m.buyer.buy(&m.url).await.paid();
    }
    m.at_rest().await;
    let twin = "UPDATE settlements SET id = (SELECT id FROM settlements ORDER BY seq LIMIT 1)";
    let refusal = m.farebox.try_sql("ledger", twin).unwrap_err();
    assert!(refusal.to_lowercase().contains("unique constraint"), "{refusal}");
}

#[tokio::test]
async fn a_payment_in_flight_is_409_and_pending_for_the_seller() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let first = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
    m.upstream.called(1).await;
    let twin = m.buyer.pay(&m.url, &payment).await;
    twin.fails(409, "payment_in_flight");
    assert_eq!((twin.header("retry-after"), twin.header("payment-required")), (Some("1"), None));
    m.seller.has("0.00", PRICE).await;

    // A payment in flight is not unserved, so the signer's next one is a second sale.
    let second = tokio::spawn(m.buyer.paying(&m.url, &payment.another(&m.buyer.signer)).answer());
    m.upstream.called(2).await;
    m.upstream.release();
    assert_ne!(first.await.unwrap().paid(), second.await.unwrap().paid());
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_payment_for_one_request_buys_no_other() {
    let m = Market::open().await;
    let (a, other_listing) = (m.at("/a"), m.list(json!({})).await);
    let payment = m.buyer.sign(&a).await;
    m.buyer.pay(&m.at("/b"), &payment).await.rechallenges("invalid_payment_requirements");

    let payment = payment.edited(|payment| payment["resource"] = Value::Null);
    m.buyer.pay(&a, &payment).await.paid();
    m.leases_end().await;
    for url in [m.at("/b"), m.at("/a?b"), other_listing] {
        m.buyer.pay(&url, &payment).await.is_spent(&payment.id());
    }
    assert_eq!(m.upstream.count(), 1);
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_upstream_that_fails_costs_nothing() {
    let m = Market::open().await;
    for status in [400, 402, 404, 500, 503] {
        let payment = m.buyer.sign(&m.url).await;
        let failed = m.buyer.paying(&m.url, &payment).header("x-status", status).answer().await;
        assert_eq!((failed.status, failed.header("payment-response")), (status, None));
        assert_eq!(failed.header("x-farebox-delivery"), Some("failed"));
        assert_eq!(m.buyer.api.get("/v1/ledger/balance").await.ok()["available"], "1.00");
        assert_eq!(m.buyer.receipt(&payment.id()).await.ok()["status"], "voided");
        m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_transaction_state");
    }
    assert_eq!(m.upstream.count(), 5);
    assert_eq!(m.buyer.api.get("/v1/ledger/usage").await.ok()["usage"], json!([]));
    m.has_sold(0).await;
}

#[tokio::test]
async fn an_upstream_that_hangs_or_is_down_costs_nothing() {
    let m = Market::with(QUICK).await;
    m.upstream.hold();
    m.buyer.buy(&m.url).await.fails(504, "upstream_timeout");
    let unlistening = tokio::net::TcpSocket::new_v4().unwrap();
    unlistening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let down =
        m.list(json!({"upstream": format!("http://{}", unlistening.local_addr().unwrap())})).await;
    m.buyer.buy(&down).await.fails(502, "upstream_failed");
    m.has_sold(0).await;
}

#[tokio::test]
async fn hanging_up_does_not_make_the_handlers_work_free() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
    m.upstream.called(1).await;
    request.abort();
    m.buyer.pay(&m.url, &payment).await.fails(409, "payment_in_flight");
    m.upstream.release();
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_unknown_payee_is_503_and_an_unlisted_resource_404() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.seller.api.delete(&format!("/v1/wallets/{}", m.wallet)).await.ok();
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(503, "unknown_payee");
    m.buyer.pay(&m.url, &payment).await.fails(503, "unknown_payee");
    m.seller.api.delete(&m.listing).await.ok();
    m.buyer.pay(&m.url, &payment).await.fails(404, "not_found");
    m.buyer.api.get("/r/nothing").await.fails(404, "not_found");
    assert_eq!((m.upstream.count(), m.farebox.count("ledger", "settlements")), (0, 0));
}

#[tokio::test]
async fn with_the_rail_off_its_routes_are_404_and_priced_routes_503() {
    let mut m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.farebox.restart_with(|config| config.replace("[\"x402\"]", "[]")).await;
    m.buyer.api.get("/v1/x402/settlements").await.fails(404, "not_found");
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(503, "unavailable");
    m.buyer.pay(&m.url, &payment).await.fails(503, "unavailable");
    assert_eq!(m.upstream.count(), 0);
}
