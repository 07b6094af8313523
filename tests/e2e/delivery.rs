//! An answer is delivered when its body ends, when the buyer hangs up, or when it outlasts its lease.

use crate::harness::*;

/// Pays for an answer that stops after its first chunk, until the upstream is released.
async fn begun(m: &Market, steering: &str, key: Option<&str>) -> (Payment, reqwest::Response) {
    m.upstream.hold();
    let payment = m.buyer.sign(&m.url).await;
    let request = m.buyer.paying(&m.url, &payment).header(steering, 1);
    let request = key.iter().fold(request, |request, key| request.header("idempotency-key", *key));
    let mut response = request.send().await.unwrap();
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b"call"));
    (payment, response)
}

async fn state(m: &Market, payment: &Payment) -> Value {
    let receipt = m.buyer.receipt(&payment.id()).await.ok();
    json!([receipt["status"], receipt["delivery"]])
}

#[tokio::test]
async fn an_answer_streams_as_it_is_produced_and_is_a_sale_once_it_ends() {
    let m = Market::open().await;
    let (payment, response) = begun(&m, "x-stream", None).await;
    assert_eq!(state(&m, &payment).await, json!(["settled", "in_flight"]));
    m.upstream.release();
    assert_eq!(response.text().await.unwrap(), " and the rest");
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_voided_before_the_buyer_hears_of_it() {
    let m = Market::open().await;
    for key in [None, Some("a-key-of-sixteen-bytes")] {
        let (payment, response) = begun(&m, "x-break", key).await;
        m.upstream.release();
        assert!(response.text().await.is_err());
        assert_eq!(state(&m, &payment).await, json!(["voided", "unserved"]));
    }
    m.upstream.steer("/", &[("x-break", "1")]);
    let got = stock_client("x402_fetch.js", &m.buyer, &m.url).await;
    assert!(got["body"].is_null() || got["status"].as_u64() > Some(500), "{got}");
    m.has_sold(0).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_buyer_who_hangs_up_on_a_stream_has_paid() {
    let m = Market::open().await;
    drop(begun(&m, "x-stream", None).await);
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_stream_that_is_silent_as_its_lease_ends_is_decided_by_what_comes_next() {
    let timers = "[x402]\nhandler_timeout_ms = 3000\nlease_ms = 6000\nreconcile_interval_ms = 50";
    let mut m = Market::with(timers).await;
    m.farebox
        .restart_with(|it| it.replace("idle_timeout_ms = 3000", "idle_timeout_ms = 15000"))
        .await;
    let (payment, response) = begun(&m, "x-stream", None).await;
    until("a renewal", || m.farebox.count("ledger", "settlements WHERE version > 2") == 1).await;
    m.buyer.pay(&m.url, &payment).await.fails(409, "payment_in_flight");
    m.upstream.release();
    response.text().await.unwrap();
    m.has_sold(1).await;

    // Nothing comes, and the gateway gives up on the upstream.
    let (payment, response) = begun(&m, "x-stream", None).await;
    assert!(response.text().await.is_err());
    assert_eq!(state(&m, &payment).await, json!(["voided", "unserved"]));
}

#[tokio::test]
async fn a_stream_that_is_still_flowing_as_its_lease_ends_is_a_sale() {
    let m = Market::with(QUICK).await;
    // Far more than the sockets hold, so it waits for a buyer who does not read.
    let request = m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).header("x-size", 64 << 20);
    let _unread = request.send().await.unwrap();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_head_too_large_to_pass_on_is_not_charged_and_a_large_one_is_served() {
    let m = Market::open().await;
    let with_header = async |size: u32| {
        let request = m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await);
        request.header("x-header-size", size).answer().await
    };
    assert!(with_header(200_000).await.fails(502, "upstream_failed").contains("headers"));
    m.has_sold(0).await;
    with_header(90_000).await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_tool_whose_upstream_breaks_off_is_not_charged() {
    let m = Market::open().await;
    m.list_tool("lookup", json!({})).await;
    m.upstream.steer("/", &[("x-break", "1")]);
    m.buyer.buy_tool("lookup", json!({})).await.fails("upstream_failed");
    m.has_sold(0).await;
}
