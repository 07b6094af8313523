use super::*;

#[tokio::test]
async fn a_refund_is_made_once_and_never_passes_what_was_paid() {
    let m = Market::open().await;
    let (id, _) = (m.sale().await, m.sale().await);
    m.buyer.refund(&id, "0.001", "a").await.fails(403, "forbidden");
    Org::create(&m.farebox.admin, "1")
        .await
        .refund(&id, "0.001", "a")
        .await
        .fails(404, "not_found");
    join_all((0..20).map(|_| m.seller.refund(&id, "0.004", "a"))).await;
    assert_eq!(m.seller.refund(&id, "$0.004", " a ").await.ok()["status"], "partly_refunded");
    m.seller.refund(&id, "0.005", "a").await.fails(409, "conflict");
    assert!(
        m.seller.refund(&id, "0.007", "b").await.fails(409, "conflict").contains("only 0.006 USD")
    );
    m.buyer.has("0.984", "0.00").await;

    let references: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    join_all(references.iter().map(|reference| m.seller.refund(&id, "0.002", reference))).await;
    m.has_sold(1).await;
    let receipt = m.buyer.receipt(&id).await.ok();
    assert_eq!(
        json!([
            receipt["status"],
            receipt["refunded"],
            receipt["refunds"].as_array().unwrap().len()
        ]),
        json!(["refunded", "0.01", 4])
    );
    m.at_rest().await;
}

#[tokio::test]
async fn a_payment_in_flight_or_voided_is_not_refunded() {
    let m = Market::open().await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let failing = tokio::spawn(m.buyer.paying(&m.url, &payment).header("x-status", 500).answer());
    m.upstream.called(1).await;
    assert!(
        m.seller
            .refund(&payment.id(), "0.01", "a")
            .await
            .fails(409, "conflict")
            .contains("being served")
    );
    m.upstream.release();
    assert_eq!(failing.await.unwrap().status, 500);
    assert!(
        m.seller
            .refund(&payment.id(), "0.01", "a")
            .await
            .fails(409, "conflict")
            .contains("gone back")
    );
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_refund_that_a_crash_cuts_off_is_finished_once() {
    let mut m = Market::with(QUICK).await;
    let id = m.sale().await;
    m.farebox.break_table("transfer_refunds");
    let request = m.seller.api.request(Method::POST, &format!("/v1/x402/settlements/{id}/refunds"));
    tokio::spawn(request.json(&json!({"amount": "0.01", "ref": "a"})).try_answer());
    until("the refund", || m.farebox.count("ledger", "refunds") == 1).await;
    m.farebox.kill().await;
    m.farebox.mend("transfer_refunds");
    m.farebox.restart().await;
    m.has_sold(0).await;
    until("its end", || m.farebox.count("ledger", "refunds WHERE state = 'done'") == 1).await;
    m.farebox.books_balance().await;
    m.farebox.sql("ledger", "UPDATE transfer_refunds SET state = 'refused'");
    assert!(
        exits(1, &mut m.farebox.on_stores(&["verify"])).await.contains("disagree on this refund")
    );
}

#[tokio::test]
async fn the_fee_and_splits_are_frozen_posted_with_the_sale_and_given_back_in_proportion() {
    let m = Market::with("[marketplace]\nfee_percent = '2.5 %'").await;
    let (partner, admin) = (Org::create(&m.farebox.admin, "0").await, &m.farebox.admin);
    for splits in [
        json!({"org_unknown": "1"}),
        json!({&m.seller.id: "1"}),
        json!({&partner.id: "60", &m.buyer.id: 41}),
    ] {
        assert!(
            m.edit(json!({"splits": splits}))
                .await
                .fails(400, "invalid_request")
                .starts_with("splits")
        );
    }
    m.edit(json!({"price": "0.010001", "splits": {&partner.id: 33.33}})).await.ok();
    assert_eq!(
        m.buyer
            .paying(&m.url, &m.buyer.sign(&m.url).await)
            .header("x-status", 500)
            .answer()
            .await
            .status,
        500
    );
    m.upstream.hold();
    let buying = tokio::spawn(m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).answer());
    partner.has("0.00", "0.00325").await;
    m.edit(json!({"splits": {}})).await.ok();
    m.upstream.release();
    let id = buying.await.unwrap().paid();
    m.at_rest().await;
    let balances = async || {
        [available(admin).await, available(&partner.api).await, available(&m.seller.api).await]
    };
    assert_eq!(balances().await, ["0.00025", "0.00325", "0.006501"]);
    assert_eq!(
        m.seller.receipt(&id).await.ok()["shares"][1],
        json!({"kind": "split", "org": partner.id, "amount": "0.00325"})
    );
    assert!(m.buyer.receipt(&id).await.ok().get("shares").is_none());

    m.seller.refund(&id, "0.004", "a").await.ok();
    assert_eq!(balances().await, ["0.000151", "0.00195", "0.0039"]);
    // The partner takes its share out, so the seller must cover it.
    partner
        .api
        .post(
            "/v1/ledger/payouts",
            json!({"amount": "0.00195", "destination": "a bank", "ref": "a"}),
        )
        .await
        .ok();
    m.seller.refund(&id, "0.006001", "b").await.fails(402, "insufficient_funds");
    admin
        .post("/v1/ledger/deposits", json!({"org": m.seller.id, "amount": "0.00195", "ref": "a"}))
        .await
        .ok();
    m.seller.refund(&id, "0.006001", "b").await.ok();
    assert_eq!(balances().await, ["0.00"; 3]);
    m.buyer.has("1.00", "0.00").await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_refund_on_a_chain_is_recorded_only_once_the_chain_shows_it() {
    let anvil = Anvil::start().await;
    let m = anvil
        .market(&format!("[marketplace]\nfee_percent = 10\n{}", anvil.own(&anvil.api.base)))
        .await;
    let (seller, buyer) = (m.seller.signer.address(), m.buyer.signer.address());
    anvil.mint(seller, 5 * CENT).await;
    let early = anvil.transfer(seller, buyer, 4000).await;
    let (id, other) = (m.sale().await, m.sale().await);
    assert_eq!(anvil.balance(seller).await, 7 * CENT - 4000);
    let refund = async |id: &str, hash: Option<&str>| {
        m.seller
            .api
            .post(
                &format!("/v1/x402/settlements/{id}/refunds"),
                json!({"amount": "0.004", "ref": "a", "txHash": hash}),
            )
            .await
    };
    refund(&id, None).await.fails(400, "invalid_request");
    for (hash, cause) in [
        (early, "not later"),
        (B256::ZERO.to_string(), "not confirmed"),
        (anvil.transfer(seller, buyer, 3999).await, "exactly"),
        (anvil.transfer(seller, new_signer().address(), 4000).await, "exactly"),
    ] {
        assert!(refund(&id, Some(&hash)).await.fails(409, "conflict").contains(cause), "{cause}");
    }
    let other_way = Org::create(&m.farebox.admin, "0").await.api;
    let wallet = other_way.post("/v1/wallets", json!({"address": buyer.to_string()})).await.ok();
    let listing = json!({"name": "back", "price": "0.004", "wallet": wallet["id"], "upstream": "builtin:hello", "rails": [SEPOLIA]});
    let bought = m
        .seller
        .buy(&text(&other_way.post("/v1/marketplace/listings", listing).await.ok()["url"]))
        .await
        .paid();
    assert!(refund(&id, Some(&bought)).await.fails(409, "conflict").contains("is a payment"));
    let hash = anvil.transfer(seller, buyer, 4000).await;
    assert_eq!(refund(&id, Some(&hash)).await.ok()["refunds"][0]["txHash"], hash);
    assert_eq!(refund(&id, Some(&hash)).await.ok()["refunded"], "0.004");
    assert!(
        refund(&other, Some(&hash.to_uppercase().replace("0X", "0x")))
            .await
            .fails(409, "conflict")
            .contains("another refund")
    );
    for hash in [hash, text(&m.seller.receipt(&id).await.ok()["txHash"])] {
        assert_eq!(
            m.farebox.admin.get(&format!("/v1/x402/timelines?query={hash}")).await.ok()["timelines"]
                [0]["receipt"]["id"],
            id
        );
    }
    m.at_rest().await;
}

#[tokio::test]
async fn a_refund_on_solana_is_read_from_the_balances() {
    let node = SolanaNode::start().await;
    let m = node.market(&node.own(&node.process.url)).await;
    assert_eq!(node.buy(&m, &m.url).await["status"], 200);
    m.at_rest().await;
    let name = node
        .api
        .node(
            "testTransfer",
            json!([format!("{:x}", m.seller.secret), solana_address(&m.buyer), 4000]),
        )
        .await;
    let path = format!("/v1/x402/settlements/{}/refunds", m.upstream.settlements()[0]);
    m.seller
        .api
        .post(&path, json!({"amount": "0.005", "ref": "a", "txHash": name}))
        .await
        .fails(409, "conflict");
    assert_eq!(
        m.seller.api.post(&path, json!({"amount": "0.004", "ref": "a", "txHash": name})).await.ok()
            ["refunded"],
        "0.004"
    );
}
