//! `kill -9` at each step of the flow.
//!
//! The tests stop the flow from outside, by holding a store's write lock or the upstream's answer,
//! so the binary under test is the one that ships.

use futures_util::future::join_all;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    /// The write that would claim it has not committed.
    Verified,
    Serving,
    /// The buyer has the answer, and that is not yet on record.
    Served,
    /// The handler failed, and that is not yet on record.
    Failed,
}

const PAID_BUT_UNSERVED: [Step; 2] = [Step::Serving, Step::Failed];

/// Sends `payment`, kills the server at `step`, and starts it again.
async fn crash_at(m: &mut Market, payment: &Payment, step: Step) {
    let (farebox, calls) = (&m.farebox, m.upstream.count());
    let status = if step == Step::Failed { 500 } else { 200 };
    let mut stall = (step == Step::Verified).then(|| farebox.stall("ledger"));
    m.upstream.hold();
    let request =
        tokio::spawn(m.buyer.paying(&m.url, payment).header("x-status", status).try_answer());
    if step >= Step::Serving {
        m.upstream.called(calls + 1).await;
    }
    if step > Step::Serving {
        stall = Some(farebox.stall("ledger"));
        m.upstream.release();
    }
    match step {
        Step::Served => until("the answer", || request.is_finished()).await,
        Step::Verified | Step::Failed => farebox.is_writing().await,
        Step::Serving => {}
    }
    m.farebox.kill().await;
    let answered = request.await.unwrap().is_ok_and(|answer| answer.status == 200);
    assert_eq!(answered, step == Step::Served, "{step:?}");
    m.upstream.release();
    drop(stall);
    m.farebox.restart().await;
}

async fn crashed_at(step: Step, config: &str) -> (Market, Payment) {
    let mut m = Market::watched(config).await;
    let payment = m.buyer.sign(&m.url).await;
    crash_at(&mut m, &payment, step).await;
    (m, payment)
}

#[tokio::test]
async fn after_a_crash_the_same_payment_is_served_for_one_charge() {
    for step in [Step::Verified, Step::Served].into_iter().chain(PAID_BUT_UNSERVED) {
        let (m, payment) = crashed_at(step, "").await;
        assert_eq!(m.buyer.pay(&m.url, &payment).await.paid(), payment.id(), "{step:?}");
        m.has_sold(1).await;
        m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
        m.farebox.books_balance().await;
        assert_eq!(
            m.farebox.count("ledger", "audit WHERE type = 'x402.settlement'"),
            1,
            "{step:?}"
        );
    }
}

#[tokio::test]
async fn after_a_crash_a_client_that_signs_again_is_served_for_one_charge() {
    for step in PAID_BUT_UNSERVED {
        let (m, first) = crashed_at(step, "").await;
        let second = m.buyer.sign(&m.url).await;
        assert_eq!(m.buyer.pay(&m.url, &second).await.paid(), first.id(), "{step:?}");
        m.has_sold(1).await;
        for spent in [&first, &second] {
            m.buyer.pay(&m.url, spent).await.is_spent(&first.id());
        }
        m.farebox.books_balance().await;
    }
}

#[tokio::test]
async fn after_a_crash_a_buyer_who_never_returns_is_refunded() {
    for step in PAID_BUT_UNSERVED {
        let (mut m, payment) = crashed_at(step, "[x402]\nhandler_timeout_ms = 3000\nlease_ms = 3001\nrefund_window_ms = 3002\nreconcile_interval_ms = 100").await;
        until("the refund", || m.farebox.log().contains("\"payment\":\"voided\"")).await;
        assert_eq!(m.buyer.receipt(&payment.id()).await.ok()["status"], "refunded", "{step:?}");
        m.has_sold(0).await;
        m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_transaction_state");
        m.farebox.kill().await;
        m.farebox.books_balance().await;
    }
}

#[tokio::test]
async fn a_payment_whose_money_cannot_be_booked_leaves_no_claim_and_serves_nothing() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.farebox.break_table("entries");
    m.buyer.pay(&m.url, &payment).await.fails(503, "unavailable");
    assert_eq!((m.farebox.count("ledger", "settlements"), m.upstream.count()), (0, 0));
    m.has_sold(0).await;
    m.farebox.mend("entries");
    m.buyer.pay(&m.url, &payment).await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_delivery_or_a_failure_is_recorded_together_with_its_money_or_not_at_all() {
    for (status, ending, sales) in [(200, "cleared", 1), (500, "voided", 0)] {
        let m = Market::open().await;
        let payment = m.buyer.sign(&m.url).await;
        m.upstream.hold();
        let request = m.buyer.paying(&m.url, &payment).header("x-status", status);
        let request = tokio::spawn(request.answer());
        m.upstream.called(1).await;
        m.farebox.break_table("entries");
        m.upstream.release();
        assert_eq!(request.await.unwrap().status, status);
        assert_eq!(
            m.farebox.sql("ledger", "SELECT payment, delivery FROM settlements"),
            ["settled|leased"]
        );
        m.seller.has("0.00", PRICE).await;
        m.farebox.mend("entries");
        m.has_sold(sales).await;
        assert_eq!(m.farebox.sql("ledger", "SELECT payment FROM settlements"), [ending]);
    }
}

#[tokio::test]
async fn a_claim_is_redeemed_despite_expiry_repricing_and_deletion() {
    let mut m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    let expires = farebox_kit::Clock::system().wall_ms() / 1000 + 5;
    let payment = payment
        .resigned(&m.buyer.signer, |signed| signed.validBefore = expires.try_into().unwrap());
    crash_at(&mut m, &payment, Step::Serving).await;
    m.edit(json!({"price": "0.50"})).await.ok();
    m.seller.api.delete(&m.listing).await.ok();
    m.seller.api.delete(&format!("/v1/wallets/{}", m.wallet)).await.ok();
    until("the expiry", || farebox_kit::Clock::system().wall_ms() / 1000 > expires).await;
    m.buyer.pay(&m.url, &payment).await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn only_the_buyer_can_redeem_and_another_request_takes_a_new_signature() {
    let (m, payment) = crashed_at(Step::Serving, "").await;
    let (stranger, id) = (Org::create(&m.farebox.admin, "1").await, payment.id());
    stranger.pay(&m.url, &payment).await.is_spent(&id);
    m.buyer
        .api
        .anonymous()
        .at(Method::GET, &m.url)
        .header("payment-signature", payment.header())
        .answer()
        .await
        .is_spent(&id);
    m.buyer.pay(&m.at("/other"), &payment).await.is_spent(&id);
    m.buyer.paying(&m.url, &payment).body("another body").answer().await.is_spent(&id);
    // A receipt shows the address and nonce that make the id, but not the signature.
    let forged = payment.resigned(&stranger.signer, |_| {});
    m.buyer.pay(&m.url, &forged).await.rechallenges("invalid_transaction_state");
    assert_eq!(m.upstream.count(), 1);

    assert_ne!(stranger.buy(&m.url).await.paid(), id);
    assert_eq!(m.buyer.buy(&m.at("/other")).await.paid(), id);
    m.leases_end().await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&id);
}

#[tokio::test]
async fn after_a_crash_a_payment_with_an_idempotency_key_is_kept_for_its_own_retry() {
    let mut m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    let keyed = m.buyer.paying(&m.url, &payment).header("idempotency-key", payment.id());
    m.upstream.hold();
    tokio::spawn(keyed.try_clone().unwrap().try_answer());
    m.upstream.called(1).await;
    m.farebox.kill().await;
    m.upstream.release();
    m.farebox.restart().await;
    assert_ne!(m.buyer.buy(&m.at("/other")).await.paid(), payment.id());
    assert_eq!(keyed.answer().await.paid(), payment.id());
    m.has_sold(2).await;
}

#[tokio::test]
async fn one_unserved_payment_covers_only_one_of_many_that_follow() {
    let (m, first) = crashed_at(Step::Serving, "").await;
    let next: Vec<_> = (0..20).map(|_| first.another(&m.buyer.signer)).collect();
    let answers = join_all(next.iter().map(|payment| m.buyer.pay(&m.url, payment))).await;
    assert_eq!(answers.iter().filter(|answer| answer.paid() == first.id()).count(), 1);
    m.has_sold(20).await;
}

#[tokio::test]
async fn a_buyer_whose_last_cent_went_unserved_can_still_redeem_it() {
    let mut m = Market::open().await;
    m.buyer = Org::create(&m.farebox.admin, PRICE).await;
    let payment = m.buyer.sign(&m.url).await;
    crash_at(&mut m, &payment, Step::Serving).await;
    assert_eq!(m.buyer.buy(&m.url).await.paid(), payment.id());
}

#[tokio::test]
async fn a_payment_runs_the_handler_at_most_three_times_and_is_then_returned() {
    let mut m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    for _ in 0..3 {
        crash_at(&mut m, &payment, Step::Serving).await;
    }
    m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_transaction_state");
    assert_eq!(m.upstream.count(), 3);
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_store_that_does_not_answer_is_503_with_no_challenge_and_then_one_charge() {
    let m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    let ledger = m.farebox.stall("ledger");
    let refusal = m.buyer.pay(&m.url, &first).await;
    refusal.fails(503, "unavailable");
    assert!(
        refusal.header("retry-after").is_some() && refusal.header("payment-required").is_none()
    );
    assert_eq!(m.upstream.count(), 0);
    drop(ledger);
    m.buyer.pay(&m.url, &first).await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_clean_shutdown_finishes_the_requests_in_flight() {
    let mut m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
    m.upstream.called(1).await;
    m.farebox.terminate();
    until("the drain", || m.farebox.log().contains("draining")).await;
    m.upstream.release();
    request.await.unwrap().paid();
    assert!(m.farebox.process.exit().await.success());
    assert_eq!(m.farebox.count("ledger", "settlements WHERE payment = 'cleared'"), 1);
}
