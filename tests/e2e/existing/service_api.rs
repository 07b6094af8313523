//! `POST /v1/x402/settle` and `/complete`: what a key can reach there.

use super::*;

#[tokio::test]
async fn a_key_settles_and_completes_only_for_its_own_listings() {
    let m = Market::open().await;
    m.edit(json!({"slug": "mine"})).await.ok();
    m.buyer.link().await;
    let (rival, payment) = (Org::create(&m.farebox.admin, "1").await, m.buyer.sign(&m.url).await);
    let settle = async |api: &Api, listing: &str| {
        let input = json!({"resource": listing, "payment": payment.header(), "willComplete": true, "callId": 7});
        api.post("/v1/x402/settle", input).await
    };
    settle(&rival.api.anonymous(), "mine").await.fails(401, "unauthorized");
    for (api, listing) in
        [(&rival.api, "mine"), (&rival.api, m.listing_id()), (&m.buyer.api, "mine")]
    {
        settle(api, listing).await.fails(404, "not_found");
    }
    m.has_sold(0).await;

    let receipt = settle(&m.seller.api, "mine").await.ok()["receipt"].take();
    assert_eq!(json!([receipt["payer"], receipt["amount"]]), json!([m.buyer.id, PRICE]));
    let report = |delivered| json!({"settlementId": payment.id(), "attempt": receipt["attempt"], "delivered": delivered});
    let unheard = json!({"unheard": {"callId": 7, "payment": payment.header()}});
    for api in [&rival.api, &m.buyer.api] {
        api.post("/v1/x402/complete", report(false)).await.fails(404, "not_found");
        api.post("/v1/x402/complete", unheard.clone()).await.ok();
    }
    assert_eq!(m.buyer.receipt(&payment.id()).await.ok()["delivery"], "in_flight");
    m.seller.api.post("/v1/x402/complete", report(true)).await.ok();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_route_costs_its_price_however_the_path_of_its_service_is_spelled() {
    let m = Market::open().await;
    let prices = json!({"/premium/*": "5"});
    m.edit(json!({"upstream": "", "serviceUrl": "https://a.example/api", "price": "0", "pathPrices": prices})).await.ok();
    for (path, is_free) in [
        ("/api/a", true),
        ("/api/premium/a", false),
        ("/API/premium/a", false),
        ("//%61pi/premium/a", false),
    ] {
        let input = json!({"resource": m.listing_id(), "path": path});
        let decision = m.seller.api.post("/v1/x402/settle", input).await.ok();
        assert_eq!(decision["free"].is_object(), is_free, "{path}");
    }
}

#[tokio::test]
async fn no_key_pays_there_neither_a_buyers_nor_the_publishers_own() {
    let m = Market::open().await;
    let deposit = json!({"org": m.seller.id, "amount": "1", "ref": "own"});
    m.farebox.admin.post("/v1/ledger/deposits", deposit).await.ok();
    let (key, payment) = (m.buyer.api.key.clone().unwrap(), m.buyer.sign(&m.url).await);
    let headers = json!([
        {"name": "payment-signature", "value": payment.header()},
        {"name": "authorization", "value": format!("Bearer {key}")},
        {"name": "farebox-key", "value": key},
    ]);
    let input = json!({"resource": m.listing_id(), "headers": headers});
    let decision = m.seller.api.post("/v1/x402/settle", input.clone()).await.ok();
    assert_eq!(json!([decision["receipt"], decision["response"]["status"]]), json!([null, 402]));
    let both = m.seller.api.request(Method::POST, "/v1/x402/settle").header("farebox-key", &key);
    both.json(&input).answer().await.fails(401, "unauthorized");
    m.buyer.has("1.00", "0.00").await;
    m.seller.has("1.00", "0.00").await;
}
