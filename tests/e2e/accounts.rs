//! Who pays: keys, linked addresses and deposits.

use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[tokio::test]
async fn without_a_key_the_payer_is_the_org_that_proved_the_address() {
    let m = Market::open().await;
    let (keyless, address) = (m.buyer.api.anonymous(), m.buyer.signer.address().to_string());
    let buy = async || {
        keyless
            .at(Method::GET, &m.url)
            .header("payment-signature", m.buyer.sign(&m.url).await.header())
            .header("x-org-id", &m.buyer.id)
            .answer()
            .await
    };
    m.buyer.api.post("/v1/wallets", json!({"address": address})).await.ok();
    buy().await.rechallenges("insufficient_funds");

    let stolen = json!({"address": address, "proof": m.buyer.signer.link_proof(&m.buyer.id)});
    assert!(
        m.seller
            .api
            .post("/v1/wallets", stolen)
            .await
            .fails(400, "invalid_request")
            .contains("farebox:link:")
    );
    let wallet = m.buyer.link().await;
    buy().await.paid();
    let second_link = json!({"address": address, "proof": m.buyer.signer.link_proof(&m.seller.id)});
    m.seller.api.post("/v1/wallets", second_link).await.fails(409, "conflict");
    m.buyer.api.delete(&format!("/v1/wallets/{wallet}")).await.ok();
    buy().await.rechallenges("insufficient_funds");
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_bad_key_is_401_and_never_falls_through_to_the_address() {
    let m = Market::open().await;
    m.buyer.link().await;
    let (payment, spare) =
        (m.buyer.sign(&m.url).await, m.buyer.api.post("/v1/iam/keys", json!({})).await.ok());
    let revoked = m.buyer.api.with_key(&text(&spare["apiKey"]));
    assert_eq!(revoked.get("/v1/iam/me").await.ok()["org"], m.buyer.id);
    let key = format!("/v1/iam/keys/{}", text(&spare["id"]));
    m.seller.api.delete(&key).await.fails(404, "not_found");
    m.buyer.api.delete(&key).await.ok();
    for api in [revoked, m.buyer.api.with_key("wrong"), m.buyer.api.with_key("")] {
        api.at(Method::GET, &m.url)
            .header("payment-signature", payment.header())
            .answer()
            .await
            .fails(401, "unauthorized");
    }
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_key_and_an_address_of_different_orgs_are_refused() {
    let m = Market::open().await;
    let other = Org::create(&m.farebox.admin, "1").await;
    other.link().await;
    m.buyer.pay(&m.url, &other.sign(&m.url).await).await.rechallenges("invalid_payload");
    other.has("1.00", "0.00").await;
    m.has_sold(0).await;
}

#[tokio::test]
async fn an_admin_inspecting_an_org_sees_its_balance_but_pays_from_their_own() {
    let m = Market::open().await;
    let inspecting = |request: RequestBuilder| request.header("x-org-id", &m.buyer.id).answer();
    assert_eq!(
        inspecting(m.farebox.admin.request(Method::GET, "/v1/ledger/balance")).await.ok()["available"],
        "1.00"
    );
    assert_eq!(
        inspecting(m.seller.api.request(Method::GET, "/v1/ledger/balance")).await.ok()["available"],
        "0.00"
    );
    let payment = m.buyer.sign(&m.url).await;
    inspecting(
        m.farebox.admin.at(Method::GET, &m.url).header("payment-signature", payment.header()),
    )
    .await
    .rechallenges("insufficient_funds");
    m.has_sold(0).await;
}

#[tokio::test]
async fn only_the_admin_deposits_and_a_ref_credits_once() {
    let m = Market::open().await;
    let deposit = |amount: &str, org: &str| json!({"org": org, "amount": amount, "ref": "wire 7"});
    let (admin, path) = (&m.farebox.admin, "/v1/ledger/deposits");
    m.buyer.api.post(path, deposit("5", &m.buyer.id)).await.fails(403, "forbidden");
    admin.anonymous().post(path, deposit("5", &m.buyer.id)).await.fails(401, "unauthorized");
    m.buyer.api.post("/v1/iam/orgs", json!({"name": "mine"})).await.fails(403, "forbidden");
    admin.post(path, deposit("5", "org_nobody")).await.fails(400, "invalid_request");
    for answer in
        futures_util::future::join_all((0..10).map(|_| admin.post(path, deposit("5", &m.buyer.id))))
            .await
    {
        answer.ok();
    }
    admin.post(path, deposit("6", &m.buyer.id)).await.fails(409, "conflict");
    m.buyer.has("6.00", "0.00").await;
    let mode =
        std::fs::metadata(m.farebox.data_dir().join("admin.key")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}
