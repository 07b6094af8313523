//! Receipts, usage and the audit trail.

use crate::harness::*;

#[tokio::test]
async fn the_payer_and_payee_read_a_receipt_and_nobody_else_does() {
    let m = Market::open().await;
    let (url, other) = (m.at("/a?token=private"), Org::create(&m.farebox.admin, "0").await);
    let payment = m.buyer.sign(&url).await;
    let id = m.buyer.pay(&url, &payment).await.paid();
    m.has_sold(1).await;
    let receipt = m.buyer.receipt(&id).await.ok();
    let expected = json!({
        "id": id, "resource": m.at("/a"), "listing": m.listing_id(), "payer": m.buyer.id,
        "from": m.buyer.signer.address().to_string(), "payee": m.seller.signer.address().to_string(),
        "payeeOrg": m.seller.id, "amount": PRICE, "nonce": payment.0["payload"]["authorization"]["nonce"],
        "network": "eip155:36963", "settledVia": "ledger", "status": "settled", "delivery": "delivered",
        "settledAt": receipt["settledAt"], "createdAt": receipt["createdAt"],
    });
    assert_eq!((&receipt, &m.seller.receipt(&id).await.ok()), (&expected, &expected));

    let path = format!("/v1/x402/settlements/{id}");
    for api in [&other.api, &m.farebox.admin] {
        api.get(&path).await.fails(404, "not_found");
        let inspecting =
            |path: &str| api.request(Method::GET, path).header("x-org-id", &m.buyer.id).answer();
        inspecting(&path).await.fails(404, "not_found");
        assert_eq!(inspecting("/v1/x402/settlements").await.ok(), json!({"settlements": []}));
    }
    other.api.anonymous().get(&path).await.fails(401, "unauthorized");
    m.buyer.receipt("nonsense").await.fails(404, "not_found");
}

#[tokio::test]
async fn receipts_page_newest_first_by_role() {
    let m = Market::open().await;
    let mut bought = Vec::new();
    for _ in 0..6 {
        bought.insert(0, m.buyer.buy(&m.url).await.paid());
    }
    for (org, role) in [(&m.buyer, "payer"), (&m.seller, "payee")] {
        let (mut listed, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page =
                org.api.get(&format!("/v1/x402/settlements?role={role}&limit=2{from}")).await.ok();
            assert_eq!(page["settlements"].as_array().unwrap().len(), 2);
            listed.extend(
                page["settlements"].as_array().unwrap().iter().map(|receipt| text(&receipt["id"])),
            );
            cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
        }
        assert_eq!(listed, bought);
    }
    assert_eq!(
        m.buyer.api.get("/v1/x402/settlements?role=payee").await.ok(),
        json!({"settlements": []})
    );
    for query in ["role=both", "limit=0", "limit=many", "cursor=x"] {
        let message = m
            .buyer
            .api
            .get(&format!("/v1/x402/settlements?{query}"))
            .await
            .fails(400, "invalid_request");
        assert!(message.starts_with(query.split('=').next().unwrap()), "{message}");
    }
}

#[tokio::test]
async fn a_settlement_shows_once_in_usage_and_once_in_the_audit_trail() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    let id = m.buyer.pay(&m.url, &payment).await.paid();
    m.buyer.pay(&m.url, &payment).await;
    let usage = m.buyer.api.get("/v1/ledger/usage").await.ok()["usage"].take();
    assert_eq!(usage.as_array().unwrap().len(), 1);
    assert_eq!(
        json!([usage[0]["provider"], usage[0]["ref"], usage[0]["amount"]]),
        json!(["x402", id, PRICE])
    );

    m.buyer.api.get("/v1/ledger/audit").await.fails(403, "forbidden");
    let records = m.farebox.admin.get("/v1/ledger/audit").await.ok()["records"].take();
    let record = json!({
        "type": "x402.settlement", "ref": id, "actor": m.buyer.id, "beneficiary": m.seller.id,
        "amount": PRICE, "createdAt": records[0]["createdAt"],
    });
    assert_eq!((&records[0], &records[1]["type"]), (&record, &json!("ledger.deposit")));
}
