//! `kill -9` at each step of the flow.
//!
//! The tests stop the flow from outside, by holding a store's write lock or the upstream's answer,
//! so the binary under test is the one that ships.

use std::time::Duration;

use futures_util::future::join_all;

use crate::harness::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    Verified,
    Claimed,
    MoneyMoved,
    Serving,
    /// The buyer has the answer, and that is not yet on record.
    Served,
    MarkedDelivered,
    /// The handler failed, and that is not yet on record.
    Failed,
    MarkedFailed,
}

const PAID_BUT_UNSERVED: [Step; 4] = [Step::Claimed, Step::MoneyMoved, Step::Serving, Step::Failed];

/// Sends `payment`, kills the server at `step`, and starts it again.
async fn crash_at(m: &mut Market, payment: &Payment, step: Step) {
    let (farebox, calls) = (&m.farebox, m.upstream.count());
    let rows =
        |app: &'static str, rows: &'static str| until(rows, move || farebox.count(app, rows) >= 1);
    let status = if step >= Step::Failed { 500 } else { 200 };
    let mut locks = match step {
        Step::Verified => vec![farebox.stall("x402")],
        Step::Claimed | Step::MoneyMoved => vec![farebox.stall("ledger")],
        _ => vec![],
    };
    m.upstream.hold();
    let request =
        tokio::spawn(m.buyer.paying(&m.url, payment).header("x-status", status).try_answer());
    match step {
        Step::Verified => tokio::time::sleep(Duration::from_millis(200)).await,
        Step::Claimed => rows("x402", "settlements").await,
        Step::MoneyMoved => {
            rows("x402", "settlements").await;
            locks = vec![farebox.stall("x402")];
            rows("ledger", "transfers").await;
        }
        _ => m.upstream.called(calls + 1).await,
    }
    if step > Step::Serving {
        locks.push(farebox.stall(if matches!(step, Step::Served | Step::Failed) {
            "x402"
        } else {
            "ledger"
        }));
        m.upstream.release();
    }
    match step {
        Step::Served => until("the answer", || request.is_finished()).await,
        Step::Failed => tokio::time::sleep(Duration::from_millis(200)).await,
        Step::MarkedDelivered => rows("x402", "settlements WHERE delivery = 'delivered'").await,
        Step::MarkedFailed => rows("x402", "settlements WHERE payment = 'voiding'").await,
        _ => {}
    }
    m.farebox.kill().await;
    let answered = request.await.unwrap().is_ok_and(|answer| answer.status == 200);
    assert!(step == Step::MarkedDelivered || answered == (step == Step::Served), "{step:?}");
    m.upstream.release();
    drop(locks);
    m.farebox.restart().await;
}

async fn crashed_at(step: Step, config: &str) -> (Market, Payment) {
    let mut m = Market::with(config).await;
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
async fn start_up_finishes_a_recorded_delivery_or_failure() {
    let (m, payment) = crashed_at(Step::MarkedDelivered, "").await;
    m.has_sold(1).await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    until("the log line", || m.farebox.log().contains("reconciled")).await;

    let (m, payment) = crashed_at(Step::MarkedFailed, "").await;
    m.has_sold(0).await;
    m.buyer.pay(&m.url, &payment).await.rechallenges("invalid_transaction_state");
    assert_eq!(m.upstream.count(), 1);
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn a_claim_is_redeemed_despite_expiry_repricing_and_deletion() {
    let mut m = Market::open().await;
    let expires = farebox_kit::Clock::system().wall_ms() / 1000 + 3;
    let payment = m
        .buyer
        .sign(&m.url)
        .await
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
async fn a_ledger_that_does_not_answer_is_503_with_no_challenge_and_then_one_charge() {
    let m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    let ledger = m.farebox.stall("ledger");
    for payment in [&first, &first.another(&m.buyer.signer)] {
        let doubt = m.buyer.pay(&m.url, payment).await;
        doubt.fails(503, "payment_in_doubt");
        assert!(
            doubt.header("retry-after").is_some() && doubt.header("payment-required").is_none()
        );
    }
    assert_eq!(m.upstream.count(), 0);
    drop(ledger);
    assert_eq!(m.buyer.buy(&m.url).await.paid(), first.id());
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
    assert_eq!(m.farebox.count("x402", "settlements WHERE payment = 'cleared'"), 1);
}

#[tokio::test]
async fn a_store_that_fails_after_the_debit_does_not_make_the_retry_a_second_sale() {
    let m = Market::open().await;
    let (first, ledger) = (m.buyer.sign(&m.url).await, m.farebox.stall("ledger"));
    let request = tokio::spawn(m.buyer.paying(&m.url, &first).answer());
    until("the claim", || m.farebox.count("x402", "settlements") == 1).await;
    let rail = m.farebox.stall("x402");
    drop(ledger);
    assert_eq!(request.await.unwrap().status, 503);
    drop(rail);
    until("the release", || m.farebox.count("x402", "settlements WHERE delivery = 'leased'") == 0)
        .await;
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(1).await;
}
