//! `Idempotency-Key` and the `payment-identifier` extension.

use futures_util::future::join_all;

use crate::harness::*;

const KEY: &str = "order_0123456789abcdef";

fn keyed(m: &Market, url: &str, payment: &Payment) -> RequestBuilder {
    m.buyer.paying(url, payment).header("idempotency-key", KEY)
}

#[tokio::test]
async fn the_same_key_gets_the_stored_answer_for_the_same_payment_or_a_new_one() {
    let mut m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    keyed(&m, &m.url, &first).header("x-status", 201).header("x-set-etag", "v1").answer().await;
    m.farebox.kill().await;
    m.farebox.restart().await;
    let second = first.another(&m.buyer.signer);
    for payment in [&first, &second, &second] {
        let again = keyed(&m, &m.url, payment).answer().await;
        assert_eq!(
            (again.status, again.body.as_str(), again.header("etag")),
            (201, "call 1", Some("v1"))
        );
        assert_eq!(again.decoded("payment-response")["transaction"], first.id());
    }
    for payment in [&first, &second] {
        m.buyer.pay(&m.url, payment).await.is_spent(&first.id());
    }
    assert_eq!(m.upstream.count(), 1);
    m.has_sold(1).await;
}

#[tokio::test]
async fn the_payment_identifier_extension_is_the_same_key() {
    let m = Market::open().await;
    let plain = m.buyer.sign(&m.url).await;
    let with_id = |id: &str| {
        plain
            .edited(|payment| payment["extensions"]["payment-identifier"]["info"]["id"] = id.into())
    };
    m.buyer.pay(&m.url, &with_id("short")).await.fails(400, "invalid_payload");
    keyed(&m, &m.url, &with_id("another_id_0123456789"))
        .answer()
        .await
        .fails(400, "invalid_payload");
    m.buyer
        .paying(&m.url, &plain)
        .header("idempotency-key", "short")
        .answer()
        .await
        .fails(400, "invalid_payload");

    assert_eq!(m.buyer.pay(&m.url, &with_id(KEY)).await.body, "call 1");
    assert_eq!(m.buyer.pay(&m.url, &with_id(KEY).another(&m.buyer.signer)).await.body, "call 1");
    assert_eq!(keyed(&m, &m.url, &plain.another(&m.buyer.signer)).answer().await.body, "call 1");
    m.has_sold(1).await;
}

#[tokio::test]
async fn the_same_key_with_another_request_is_409_and_another_signer_has_keys_of_its_own() {
    let m = Market::open().await;
    let (first, other) = (m.buyer.sign(&m.url).await, m.at("/other"));
    keyed(&m, &m.url, &first).answer().await.paid();
    for payment in [&first, &m.buyer.sign(&other).await] {
        keyed(&m, &other, payment).answer().await.fails(409, "idempotency_key_reused");
    }
    m.has_sold(1).await;
    let stranger = Org::create(&m.farebox.admin, "1").await;
    let theirs =
        stranger.paying(&m.url, &stranger.sign(&m.url).await).header("idempotency-key", KEY);
    assert_eq!(theirs.answer().await.body, "call 2");
}

#[tokio::test]
async fn many_payments_at_once_under_one_key_are_one_charge() {
    let m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    let answers =
        join_all((0..40).map(|_| keyed(&m, &m.url, &first.another(&m.buyer.signer)).answer()))
            .await;
    assert!(
        answers.iter().all(|answer| answer.status == 409 || answer.body == "call 1"),
        "{answers:?}"
    );
    assert_eq!(m.upstream.count(), 1);
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_key_whose_payment_was_voided_can_be_tried_again() {
    let m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    assert_eq!(keyed(&m, &m.url, &first).header("x-status", 500).answer().await.status, 500);
    for _ in 0..2 {
        assert_eq!(
            keyed(&m, &m.url, &first.another(&m.buyer.signer)).answer().await.body,
            "call 2"
        );
    }
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_streamed_answer_is_stored_and_one_over_a_mebibyte_leaves_the_receipt() {
    let m = Market::open().await;
    for (size, steering, replayed) in [
        (1 << 20, "x-plain", "answer"),
        (9, "x-stream", "answer"),
        ((1 << 20) + 1, "x-plain", "receipt"),
        (1 << 20, "x-stream", "receipt"),
    ] {
        let payment = m.buyer.sign(&m.url).await;
        let send = || {
            m.buyer
                .paying(&m.url, &payment)
                .header("idempotency-key", payment.id())
                .header("x-size", size)
                .header(steering, 1)
                .answer()
        };
        let (first, again) = (send().await, send().await);
        assert_eq!(
            (again.paid(), again.header("x-farebox-replayed")),
            (first.paid(), Some(replayed))
        );
        assert!(if replayed == "answer" {
            again.body == first.body
        } else {
            again.json()["id"] == payment.id()
        });
    }
    m.has_sold(4).await;
}

#[tokio::test]
async fn a_retry_during_a_stream_waits_for_the_stored_answer() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let first = keyed(&m, &m.url, &payment).header("x-stream", 1).send().await.unwrap();
    keyed(&m, &m.url, &payment).answer().await.fails(409, "payment_in_flight");
    m.upstream.release();
    assert_eq!(first.text().await.unwrap(), keyed(&m, &m.url, &payment).answer().await.body);
}

#[tokio::test]
async fn a_key_never_replays_an_answer_that_was_served_under_another() {
    let mut m = Market::open().await;
    let first = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    tokio::spawn(keyed(&m, &m.url, &first).try_answer());
    m.upstream.called(1).await;
    m.farebox.kill().await;
    m.upstream.release();
    m.farebox.restart().await;
    let other = m.buyer.paying(&m.url, &first.another(&m.buyer.signer));
    assert_eq!(
        other.header("idempotency-key", "another_order_0123456789").answer().await.paid(),
        first.id()
    );
    m.leases_end().await;
    keyed(&m, &m.url, &first).answer().await.is_spent(&first.id());
    assert_eq!(keyed(&m, &m.url, &first.another(&m.buyer.signer)).answer().await.body, "call 3");
    m.has_sold(2).await;
}
