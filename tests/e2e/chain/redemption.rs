//! A transfer cannot be voided, so one that went unserved pays for its signer's next request.

use super::*;

async fn market() -> (Anvil, Market) {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    (anvil, m)
}

#[tokio::test]
async fn after_a_typo_or_a_broken_answer_a_stock_client_pays_once_in_all() {
    let (anvil, m) = market().await;
    m.upstream.steer("/typo", &[("x-status", "404")]);
    m.upstream.steer("/broken", &[("x-break", "1")]);
    let failed = stock_client("x402_fetch.js", &m.buyer, &m.at("/typo")).await;
    assert_eq!(json!([failed["status"], failed["receipt"]["success"]]), json!([404, true]));
    stock_client("x402_fetch.js", &m.buyer, &m.at("/broken")).await;
    let served = stock_client("x402_requests.py", &m.buyer, &m.at("/right")).await;
    assert_eq!((&served["body"], &served["receipt"]), (&json!("call 3"), &failed["receipt"]));
    anvil.has_sold(&m, 1).await;
    assert_eq!(m.at_rest().await["payments"], json!({"covered": 2, "delivered": 1}));

    // Each request had an id of its own, and the seller finds the one payment by any of them.
    let ids = m.upstream.settlements();
    assert_eq!(std::collections::BTreeSet::from_iter(&ids).len(), 3);
    for id in &ids {
        assert_eq!(m.seller.receipt(id).await.ok()["id"], ids[0]);
    }
}

#[tokio::test]
async fn an_unserved_payment_covers_no_other_price_listing_or_signer() {
    let (anvil, m) = market().await;
    m.edit(json!({"pathPrices": {"/dear": "0.02"}})).await.ok();
    m.upstream.steer("/typo", &[("x-status", "404")]);
    let unserved = m.buyer.sign(&m.at("/typo")).await;
    assert_eq!(m.buyer.pay(&m.at("/typo"), &unserved).await.status, 404);
    // On a chain its credential is public, so it alone redeems only its own request.
    m.buyer.pay(&m.at("/right"), &unserved).await.is_spent(&unserved.id());
    m.buyer.buy(&m.at("/dear")).await.paid();
    m.buyer.buy(&m.list(json!({})).await).await.paid();
    anvil.has_sold(&m, 4).await;

    let other = new_signer();
    anvil.mint(other.address(), CENT).await;
    let challenge = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge();
    m.buyer.pay(&m.url, &Payment::new(&challenge, &other)).await.paid();
    assert_eq!(anvil.balance(other.address()).await, 0);
}

#[tokio::test]
async fn an_upload_that_is_sent_again_with_a_new_boundary_is_the_same_request() {
    let (anvil, m) = market().await;
    for (sales, key, same_credential) in
        [(1, None, false), (2, None, true), (3, Some("a-key-of-sixteen-bytes"), false)]
    {
        let upload = |payment: &Payment, boundary: &str, status: u16| {
            let body = format!(
                "--{boundary}\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\n{sales}\r\n--{boundary}--\r\n"
            );
            let request =
                m.buyer.api.at(Method::POST, &m.url).header("payment-signature", payment.header());
            let request =
                key.iter().fold(request, |request, key| request.header("idempotency-key", *key));
            request
                .header("content-type", format!("multipart/form-data; boundary={boundary}"))
                .header("x-status", status)
                .body(body)
                .answer()
        };
        let first = m.buyer.sign(&m.url).await;
        assert_eq!(upload(&first, "one", 503).await.status, 503);
        let again = if same_credential { first.clone() } else { first.another(&m.buyer.signer) };
        upload(&again, "another", 200).await.paid();
        assert_eq!(m.upstream.settlements().pop(), Some(first.id()));
        anvil.has_sold(&m, sales).await;
    }
}

#[tokio::test]
async fn a_payment_whose_target_failed_is_redeemed_from_the_start_of_the_redirects() {
    let (anvil, m) = market().await;
    m.upstream.redirect("/a", "307", "/b");
    m.upstream.redirect("/b", "308", "/c");
    for status in [503, 503, 200] {
        m.upstream.steer("/c", &[("x-status", &status.to_string())]);
        assert_eq!(stock_client("x402_fetch.js", &m.buyer, &m.at("/a")).await["status"], status);
    }
    anvil.has_sold(&m, 1).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_payment_whose_target_failed_is_redeemed_at_the_target_too() {
    let (anvil, m) = market().await;
    m.upstream.redirect("/a", "307", "/b");
    let payment = m.buyer.sign(&m.at("/a")).await;
    for (path, status) in [("/a", 307), ("/b", 500), ("/b", 500), ("/b", 200), ("/b", 200)] {
        let request = m.buyer.paying(&m.at(path), &payment).header("x-status", status);
        let answer = request.header("idempotency-key", "a-key-of-sixteen-bytes").answer().await;
        assert_eq!(answer.status, status, "{answer:?}");
    }
    assert_eq!(m.upstream.count(), 4);
    anvil.has_sold(&m, 1).await;
}
