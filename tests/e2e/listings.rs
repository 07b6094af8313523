//! What publishers can list.

use crate::harness::*;

#[tokio::test]
async fn a_price_as_people_type_it_is_exact_and_a_bad_one_names_its_cause() {
    let m = Market::open().await;
    for price in ["2.01", "$2.01", " 2.01 ", "2.01 USD"] {
        let url = m.list(json!({"price": price})).await;
        assert_eq!(m.buyer.sign(&url).await.0["accepted"]["amount"], "2010000");
    }
    for (price, cause) in [
        (json!("0.0000001"), "6 decimal places"),
        (json!("1abc"), "not an amount"),
        (json!("-1"), "negative"),
        (json!("1,000"), "comma"),
        (json!(""), "not an amount"),
        (json!(0.01), "in quotes"),
    ] {
        for refused in
            [m.try_list(json!({"price": price})).await, m.edit(json!({"price": price})).await]
        {
            let message = refused.fails(400, "invalid_request");
            assert!(message.starts_with("price: ") && message.contains(cause), "{message}");
        }
    }
    assert_eq!(m.seller.api.get(&m.listing).await.ok()["price"], PRICE);
}

#[tokio::test]
async fn a_bad_field_is_named() {
    let m = Market::open().await;
    for (field, value) in [
        ("name", json!(" ")),
        ("upstream", json!("localhost:3000")),
        ("upstream", json!("ftp://files.example")),
        ("upstream", json!("https://user:password@api.example")),
        ("secretHeader", json!("no colon")),
        ("secretHeader", json!("X-A: b\r\nX-C: d")),
        ("secretHeader", json!("X-Farebox-Payer: me")),
        ("methodPrices", json!({"FETCH": "1"})),
        ("rails", json!(["eip155:1"])),
        ("kind", json!("other")),
        ("prize", json!("1")),
    ] {
        let message = m.try_list(json!({field: value})).await.fails(400, "invalid_request");
        assert!(message.contains(field), "{message}");
    }
    for body in ["{", "[]", r#"{"name":"a","name":"b"}"#] {
        m.seller
            .api
            .request(Method::POST, "/v1/marketplace/listings")
            .body(body)
            .answer()
            .await
            .fails(400, "invalid_request");
    }
}

#[tokio::test]
async fn repricing_takes_effect_at_once_and_keeps_the_other_fields() {
    let m = Market::open().await;
    let old = m.buyer.sign(&m.url).await;
    m.edit(json!({"description": "Forecasts", "methodPrices": {"POST": "0.05"}})).await.ok();
    assert_eq!(m.edit(json!({"price": "0.02"})).await.ok()["description"], "Forecasts");
    m.buyer.pay(&m.url, &old).await.rechallenges("invalid_payment_requirements");
    assert_eq!(
        m.buyer.api.at(Method::POST, &m.url).answer().await.challenge()["accepts"][0]["amount"],
        "50000"
    );
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_publisher_touches_only_their_own_listings_and_is_paid_only_into_their_own_wallets() {
    let m = Market::open().await;
    let (other, their_wallet) = (&m.buyer.api, m.buyer.link().await);
    other.get(&m.listing).await.fails(404, "not_found");
    other.delete(&m.listing).await.fails(404, "not_found");
    other
        .request(Method::PATCH, &m.listing)
        .json(&json!({"price": "0"}))
        .answer()
        .await
        .fails(404, "not_found");
    other.delete(&format!("/v1/wallets/{}", m.wallet)).await.fails(404, "not_found");
    assert_eq!(other.get("/v1/marketplace/listings").await.ok(), json!({"listings": []}));
    m.try_list(json!({"wallet": their_wallet})).await.fails(400, "invalid_request");
    m.edit(json!({"wallet": their_wallet})).await.fails(400, "invalid_request");

    assert_eq!(
        m.seller.api.get("/v1/marketplace/listings").await.ok()["listings"][0]["url"],
        m.url
    );
    m.seller.api.delete(&m.listing).await.ok();
    assert_eq!(m.seller.api.get("/v1/marketplace/listings").await.ok(), json!({"listings": []}));
    other.at(Method::GET, &m.url).answer().await.fails(404, "not_found");
}

#[tokio::test]
async fn a_parameter_in_a_path_price_matches_as_meant_or_the_listing_is_refused() {
    let m = Market::open().await;
    for pattern in ["/users/:id/export", "/users/{id}/export"] {
        let url = m.list(json!({"price": "0", "pathPrices": {pattern: PRICE}})).await;
        m.buyer.api.at(Method::GET, &format!("{url}/users/7/export")).answer().await.challenge();
        assert_eq!(
            m.buyer.api.at(Method::GET, &format!("{url}/users/7")).answer().await.status,
            200
        );
        let bought =
            stock_client("x402_fetch.js", &m.buyer, &format!("{url}/users/7/export")).await;
        assert_eq!(bought["receipt"]["success"], true);
    }
    let typed = m.try_list(json!({"freePaths": ["/users/{id:int}"]})).await;
    assert!(typed.fails(400, "invalid_request").contains("no type"));
}
