//! What the operator can stop: an org, a listing, or a rail.

use super::*;

async fn in_catalogue(m: &Market) -> Value {
    m.buyer.api.get("/discovery/resources").await.ok()["pagination"]["total"].take()
}

#[tokio::test]
async fn a_suspended_org_sells_nothing_and_is_paid_out_nothing_until_that_ends() {
    let m = Market::open().await;
    let (free, admin) = (m.list(json!({"price": "0"})).await, &m.farebox.admin);
    m.list_tool("lookup", json!({})).await;
    let (id, signed_before) = (m.sale().await, m.buyer.sign(&m.url).await);
    let payout = |reference| {
        m.seller.api.post(
            "/v1/ledger/payouts",
            json!({"amount": "0.002", "destination": "bank", "ref": reference}),
        )
    };
    let decision = format!("/v1/ledger/payouts/{}/decision", text(&payout("a").await.ok()["id"]));

    m.suspend(&m.seller, true).await;
    for refused in [
        m.buyer.pay(&m.url, &signed_before).await,
        m.buyer.api.at(Method::GET, &free).answer().await,
    ] {
        refused.fails(403, "not_for_sale");
    }
    m.buyer.api.tool("lookup", json!({})).await.fails("not_for_sale");
    assert_eq!(in_catalogue(&m).await, 0);
    payout("b").await.fails(403, "org_suspended");
    admin.post(&decision, json!({"outcome": "paid", "note": "sent"})).await.fails(409, "conflict");
    m.seller.refund(&id, "0.001", "own").await.ok();
    assert_eq!(m.upstream.count(), 1);

    m.suspend(&m.seller, false).await;
    admin
        .post(&format!("/v1/x402/settlements/{id}/refunds"), json!({"amount": "0.001", "ref": "a"}))
        .await
        .fails(404, "not_found");
    admin.post(&decision, json!({"outcome": "paid", "note": "sent"})).await.ok();
    m.buyer.pay(&m.url, &signed_before).await.paid();
    assert_eq!(in_catalogue(&m).await, 3);
    let own = format!("/v1/iam/orgs/{}", text(&admin.get("/v1/iam/me").await.ok()["org"]));
    admin
        .request(Method::PATCH, &own)
        .json(&json!({"suspended": true}))
        .answer()
        .await
        .fails(409, "conflict");
}

#[tokio::test]
async fn a_suspended_org_buys_nothing_by_key_by_linked_address_or_by_token() {
    let m = Market::open().await;
    m.edit(json!({"rails": ["ledger", "crawler"]})).await.ok();
    m.buyer.link().await;
    let (agent, anyone) = (m.buyer.auto_paying("1").await, m.buyer.api.anonymous());
    let token = text(
        &m.buyer.api.post("/v1/ledger/tokens", json!({"count": 1, "value": PRICE})).await.ok()["tokens"]
            [0],
    );
    m.suspend(&m.buyer, true).await;
    for request in [
        m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await),
        agent.at(Method::GET, &m.url),
        anyone
            .at(Method::GET, &m.url)
            .header("payment-signature", m.buyer.sign(&m.url).await.header()),
        anyone.at(Method::GET, &m.url).header("crawler-payment", token),
        m.buyer.api.request(Method::POST, "/rpc/eth/mainnet"),
    ] {
        request.answer().await.fails(403, "org_suspended");
    }
    assert_eq!((m.upstream.count(), m.farebox.count("ledger", "settlements")), (0, 0));
}

#[tokio::test]
async fn those_who_have_paid_a_suspended_org_are_still_served() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (by_pass, unserved) = (
        m.list(json!({"accessSeconds": 3600, "freePaths": ["/free"]})).await,
        m.buyer.sign(&m.url).await,
    );
    m.buyer.buy(&by_pass).await.paid();
    assert_eq!(
        m.buyer.paying(&m.url, &unserved).header("x-status", "500").answer().await.status,
        500
    );
    let offered = m.buyer.sign(&m.url).await.order();

    m.suspend(&m.seller, true).await;
    m.buyer.pay(&m.url, &unserved).await.paid();
    let stranger = Org { api: m.buyer.api.clone(), ..Org::create(&m.farebox.admin, "0").await };
    anvil.mint(stranger.signer.address(), CENT).await;
    for url in [by_pass.clone(), format!("{by_pass}/free")] {
        assert_eq!(m.buyer.buy(&url).await.status, 200);
        stranger.buy(&url).await.fails(403, "not_for_sale");
    }
    assert_eq!(m.buyer.api.post("/facilitator/verify", offered).await.json()["isValid"], false);
    anvil.has_sold(&m, 2).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_takedown_outlasts_its_publishers_edits() {
    let m = Market::open().await;
    let (path, reason) = (format!("{}/takedown", m.listing), json!({"reason": "stolen"}));
    m.seller.api.post(&path, reason.clone()).await.fails(403, "forbidden");
    m.farebox.admin.post(&path, reason).await.ok();
    m.seller.api.delete(&path).await.fails(403, "forbidden");
    assert_eq!(m.edit(json!({"price": "0", "private": false})).await.ok()["takedown"], "stolen");
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(403, "not_for_sale");
    assert_eq!(in_catalogue(&m).await, 0);
    m.farebox.admin.delete(&path).await.ok();
    assert_eq!(
        (m.buyer.api.at(Method::GET, &m.url).answer().await.status, in_catalogue(&m).await),
        (200, json!(1))
    );
}

#[tokio::test]
async fn publishers_sell_only_on_the_rails_that_the_operator_allows() {
    let anvil = Anvil::start().await;
    let mut m = anvil
        .market(&format!("[marketplace]\nfee_percent = 10\n{}", anvil.own(&anvil.api.base)))
        .await;
    let (chain_only, on_chain) =
        (m.try_list(json!({"rails": [SEPOLIA]})).await.ok(), m.buyer.sign(&m.url).await);
    m.farebox
        .restart_with(|config| {
            config.replace("[marketplace]", "[marketplace]\nrails = ['Ledger', 'stripe']")
        })
        .await;

    let accepts = m.buyer.api.at(Method::GET, &m.url).answer().await.challenge()["accepts"].take();
    assert_eq!(json!([accepts[0]["network"], accepts[1]]), json!(["eip155:36963", null]));
    m.buyer.pay(&m.url, &on_chain).await.rechallenges("invalid_network");
    m.buyer
        .api
        .at(Method::GET, &text(&chain_only["url"]))
        .answer()
        .await
        .fails(403, "not_for_sale");
    let check = m
        .seller
        .api
        .get(&format!("/v1/marketplace/listings/{}/check", text(&chain_only["id"])))
        .await
        .ok();
    assert!(
        check["buyable"] == false
            && text(&check["problems"][0]).contains("allowed by the operator")
    );
    assert!(
        m.try_list(json!({"rails": [SEPOLIA]}))
            .await
            .fails(400, "invalid_request")
            .contains("the operator allows")
    );
    assert_eq!(
        m.buyer.api.get("/discovery/resources?network=base-sepolia").await.ok()["items"],
        json!([])
    );
    m.list_top_up(SEPOLIA).await;
    let top_up = m.buyer.api.get(&format!("/top-up/usdc?amount=1&org={}", m.seller.id)).await;
    assert_eq!(top_up.challenge()["accepts"][0]["network"], SEPOLIA);
    anvil.has_sold(&m, 0).await;
}
