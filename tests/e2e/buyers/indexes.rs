//! Being found by other people's indexes, and proving a purchase to someone else.

use super::*;

fn described() -> Value {
    json!({
        "name": "rain", "description": "Rain by the hour", "tags": ["weather"], "outputExample": {"mm": 3},
        "inputSchema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    })
}

#[tokio::test]
async fn the_auditor_of_the_indexes_finds_no_error_in_a_listing() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    m.edit(described()).await.ok();
    let found = m.buyer.api.get("/discovery/resources").await.ok();
    let mut auditor = script("others/audit.js");
    auditor.env("URL", &m.url).env("DOCUMENT", text(&found["items"][0]["metadata"]["openapi"]));
    let audit = output(&mut auditor).await;
    let findings = audit["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["severity"] != "error"), "{audit:#}");
    let route = &audit["routes"][0];
    assert_eq!(
        json!([route["authMode"], route["protocols"]]),
        json!(["paid", ["x402", "mpp", "mpp"]])
    );
    assert!(text(&route["price"]).contains(PRICE) && audit["probed"][0][1] == "paid", "{audit:#}");

    m.edit(json!({"private": true})).await.ok();
    m.buyer
        .api
        .get(&format!("/discovery/resources/{}/openapi", m.listing_id()))
        .await
        .fails(404, "not_found");
    assert!(m.buyer.sign(&m.url).await.0["extensions"].get("bazaar").is_none());
}

#[tokio::test]
async fn the_official_client_lists_filters_and_searches() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    m.list(described()).await;
    m.list_tool("radar", json!({"description": "Rain maps"})).await;
    // Each of these fails one filter, as the market's first listing does.
    let wallet = m
        .seller
        .api
        .post("/v1/wallets", json!({"address": new_signer().address().to_string()}))
        .await
        .ok();
    for (field, value) in
        [("rails", json!(["ledger"])), ("wallet", wallet["id"].clone()), ("price", json!("0"))]
    {
        let mut fields = described();
        fields[field] = value;
        m.list(fields).await;
    }
    let pay_to = format!("{:#x}", m.seller.signer.address());
    let filters =
        json!({"network": SEPOLIA, "payTo": pay_to, "scheme": "exact", "extensions": "bazaar"});
    let mut client = script("others/bazaar.js");
    let seen =
        output(client.env("URL", &m.farebox.admin.base).env("FILTERS", filters.to_string())).await;
    let names = |items: &Value| {
        Value::from_iter(items.as_array().unwrap().iter().map(|it| it["serviceName"].clone()))
    };
    assert_eq!(json!([names(&seen["items"]), seen["errors"]]), json!([["rain", "radar"], []]));
    for (page, name, has_more) in
        [(&seen["pages"][0], "rain", true), (&seen["pages"][1], "radar", false)]
    {
        assert_eq!(
            json!([names(&page["resources"]), page["partialResults"]]),
            json!([[name], has_more])
        );
        assert!(page["resources"][0]["lastUpdated"].is_string());
    }
    let listed = &seen["items"][0];
    assert!(listed["lastUpdated"].is_i64());
    assert_eq!(
        m.buyer.sign(&text(&listed["resource"])).await.0["extensions"]["bazaar"],
        listed["extensions"]["bazaar"]
    );
    for nothing in ["network=eip155:10", "scheme=other", "extensions=other"] {
        assert_eq!(
            m.buyer.api.get(&format!("/discovery/resources?{nothing}")).await.ok()["items"],
            json!([])
        );
    }
}

#[tokio::test]
async fn the_official_verifier_accepts_offers_and_receipts_from_a_key_that_never_changes() {
    let anvil = Anvil::start().await;
    let mut m = anvil.market(&anvil.own(&anvil.api.base)).await;
    assert!(m.buyer.buy(&m.url).await.decoded("payment-response").get("extensions").is_none());
    m.edit(json!({"signedReceipts": true})).await.ok();
    let proof = stock_client("others/prove.js", &m.buyer, &m.url).await;
    assert_eq!(
        json!([proof["accepted"], proof["matches"]]),
        json!([[SEPOLIA, "eip155:36963"], [true, false]])
    );
    assert_eq!(proof["offers"][0]["amount"], "10000");
    assert_eq!(proof["receipt"]["transaction"], anvil.used().await[1].1);

    let payment = m.buyer.sign(&m.url).await;
    let unserved = m.buyer.paying(&m.url, &payment).header("x-status", 500).answer().await;
    assert!(unserved.decoded("payment-response").get("extensions").is_none());
    m.upstream.redirect("/old", "302", "/new");
    assert!(
        m.buyer.buy(&m.at("/old")).await.decoded("payment-response").get("extensions").is_none()
    );
    m.farebox.kill().await;
    m.farebox.restart().await;
    assert!(m.buyer.api.get("/.well-known/did.json").await.body.contains(&text(&proof["signer"])));
}

#[tokio::test]
async fn the_marketplaces_key_signs_no_url_that_a_publisher_has_only_claimed() {
    let m = Market::open().await;
    let rivals = m.list(json!({})).await;
    m.edit(json!({"signedReceipts": true})).await.ok();
    let settle = |url: &str| {
        m.seller.api.post("/v1/x402/settle", json!({"resource": m.listing_id(), "url": url}))
    };
    for url in [&rivals, "mcp://tool/forecast"] {
        settle(url).await.fails(400, "invalid_request");
    }
    let signer = |terms: Value| {
        let jws = text(&terms["extensions"]["offer-receipt"]["info"]["offers"][0]["signature"]);
        text(&farebox_wire::payment_auth::decode(jws.split('.').next().unwrap()).unwrap()["kid"])
    };
    let elsewhere = text(&settle("https://a.example/").await.ok()["challenge"]["paymentRequired"]);
    let published = m.buyer.api.get("/.well-known/did.json").await.body;
    assert!(published.contains(&signer(m.buyer.sign(&m.url).await.0)));
    assert!(!published.contains(&signer(elsewhere.parse().unwrap())));
}
