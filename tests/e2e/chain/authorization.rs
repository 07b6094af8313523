//! Listings whose order is verify, serve, settle.

use futures_util::future::join_all;

use super::*;

async fn serving_first(x402: &str) -> Remote {
    let remote = Remote::open(x402, true).await;
    remote.m.edit(json!({"flow": "authorization"})).await.ok();
    remote
}

#[tokio::test]
async fn the_handler_runs_once_before_the_money_moves_and_a_failure_is_never_charged() {
    let Remote { anvil, m, relay, .. } = &serving_first("").await;
    let failed = m.buyer.sign(&m.url).await;
    assert_eq!(failed.0["accepted"]["extra"]["paymentFlow"], "authorization");
    assert_eq!(m.buyer.paying(&m.url, &failed).header("x-status", 500).answer().await.status, 500);
    m.buyer.pay(&m.url, &failed).await.rechallenges("invalid_transaction_state");

    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let (answers, ()) =
        tokio::join!(join_all((0..50).map(|_| m.buyer.pay(&m.url, &payment))), async {
            m.upstream.called(2).await;
            assert_eq!(relay.count("settle"), 0);
            m.upstream.release();
        });
    assert_eq!(
        answers.iter().filter(|answer| answer.status == 200 && !answer.paid().is_empty()).count(),
        1
    );
    assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.url).await["body"], "call 3");
    anvil.has_sold(m, 2).await;
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn a_refused_settlement_withholds_the_answer_over_http_and_mcp() {
    let Remote { m, relay, .. } = &serving_first("").await;
    m.list_tool("one", json!({"flow": "authorization"})).await;
    m.buyer.buy_tool("one", json!({})).await.paid();
    relay.on("settle", refused("insufficient_funds"));
    let answer = m
        .buyer
        .paying(&m.url, &m.buyer.sign(&m.url).await)
        .header("x-set-x-goods", "1")
        .answer()
        .await;
    answer.rechallenges("insufficient_funds");
    assert_eq!(answer.decoded("payment-response")["success"], false);
    assert!(answer.header("x-goods").is_none() && !answer.body.contains("call 2"));
    let result = m.buyer.buy_tool("one", json!({})).await;
    result.fails("insufficient_funds");
    assert!(m.upstream.count() == 3 && !result.0.to_string().contains("call 3"));
}

#[tokio::test]
async fn doubt_releases_the_answer_within_the_caps_and_is_collected_later() {
    let mut remote = serving_first("max_unpaid_per_payer = '0.02'\nmax_unpaid = '0.03'").await;
    let Remote { anvil, m, relay, .. } = &mut remote;
    let other = Org { api: m.buyer.api.clone(), ..Org::create(&m.farebox.admin, "0").await };
    anvil.mint(other.signer.address(), 100 * CENT).await;
    relay.on("settle", Reaction::Say(503, String::new()));
    for (buyer, allowed) in [(&m.buyer, 2), (&other, 1)] {
        let answers = join_all((0..5).map(|_| buyer.buy(&m.url))).await;
        let (served, refused): (Vec<_>, Vec<_>) =
            answers.iter().partition(|answer| answer.status == 200);
        assert!(
            served.len() == allowed
                && served.iter().all(|answer| answer.header("payment-response").is_none())
        );
        refused.iter().for_each(|answer| drop(answer.fails(503, "too_much_unpaid")));
    }
    rows(m, 3, "delivery = 'delivered'").await;
    assert_eq!((m.upstream.count(), doubts(m).await.len()), (3, 3));
    m.farebox.kill().await;
    m.farebox.restart().await;
    relay.mend();
    rows(m, 3, "payment = 'cleared'").await;
    assert_eq!(anvil.balance(m.seller.signer.address()).await, 3 * CENT);
    m.buyer.buy(&m.url).await.paid();
}

#[tokio::test]
async fn a_price_above_the_cap_is_never_released_unpaid_and_a_bad_debt_still_counts() {
    let Remote { anvil, m, relay, .. } = &serving_first("max_unpaid_per_payer = '0.01'").await;
    let dear = m.list(json!({"flow": "authorization", "price": "0.02"})).await;
    m.buyer.buy(&dear).await.paid();
    relay.on("settle", Reaction::Say(503, String::new()));
    m.buyer.buy(&dear).await.fails(503, "payment_in_doubt");

    let payment = m.buyer.sign(&m.url).await;
    assert_eq!(m.buyer.pay(&m.url, &payment).await.status, 200);
    anvil.cancel(&payment, &m.buyer.signer).await;
    rows(m, 1, "payment = 'refused' AND delivery = 'delivered'").await;
    assert_eq!(doubts(m).await[0]["state"], "uncollectable");
    relay.mend();
    m.buyer.buy(&m.url).await.fails(503, "too_much_unpaid");
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn on_the_ledger_a_crash_in_the_handler_costs_nothing_and_funds_bound_what_is_released() {
    let mut m = Market::open().await;
    m.edit(json!({"flow": "authorization", "price": "0.50"})).await.ok();
    m.upstream.hold();
    tokio::spawn(m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).try_answer());
    m.upstream.called(1).await;
    m.farebox.kill().await;
    m.upstream.release();
    m.farebox.restart().await;
    m.has_sold(0).await;
    let answers = join_all((0..8).map(|_| m.buyer.buy(&m.url))).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 2);
    m.has_sold(100).await;
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn a_payment_is_collected_only_for_the_listing_that_it_was_made_to() {
    let Remote { anvil, m, relay, .. } = &serving_first("").await;
    let other = text(&m.try_list(json!({"flow": "authorization"})).await.ok()["id"]);
    let payment = m.buyer.sign(&m.url).await.edited(|it| it["resource"] = Value::Null);
    let settle = async |listing: &str, stage| {
        let input = json!({
            "resource": listing, "url": "https://a.example/", "payment": payment.header(),
            "willComplete": true, "callId": 7, "stage": stage,
        });
        m.seller.api.post("/v1/x402/settle", input).await.ok()
    };
    assert_eq!(settle(m.listing_id(), "mayCollect").await["receipt"]["collect"], true);
    assert_eq!(settle(&other, "collect").await["response"]["status"], 503);
    assert_eq!(relay.count("settle"), 0);
    assert!(settle(m.listing_id(), "collect").await["receipt"].is_object());
    assert_eq!(anvil.used().await.len(), 1);
}
