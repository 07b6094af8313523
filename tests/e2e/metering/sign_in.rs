use super::*;

#[tokio::test]
async fn a_message_signs_in_once_and_only_here_and_now() {
    let (m, signer) = (Market::open().await, new_signer());
    let api = m.buyer.api.anonymous();
    let good = message(&api, &signer).await;
    let issued = good.rsplit("Issued At: ").next().unwrap();
    for (body, cause) in [
        (signed(&good.replacen("127.0.0.1", "other.test", 1), &signer), "domain"),
        (signed(&good.replace(issued, "2020-01-01T00:00:00Z"), &signer), "five minutes"),
        (signed(&format!("{good}\nExpiration Time: 2020-01-01T00:00:00Z"), &signer), "valid then"),
        (signed(&good, &new_signer()), "did not sign"),
    ] {
        assert!(
            api.post("/v1/iam/sessions", body).await.fails(401, "unauthorized").contains(cause),
            "{cause}"
        );
    }
    let session = api.post("/v1/iam/sessions", signed(&good, &signer)).await.ok();
    assert!(
        api.post("/v1/iam/sessions", signed(&good, &signer))
            .await
            .fails(401, "unauthorized")
            .contains("nonce")
    );

    let [access, refresh] = ["accessToken", "refreshToken"].map(|name| text(&session[name]));
    let wallet = api.with_key(&access);
    assert_eq!(
        wallet.get("/v1/metering/credits").await.ok(),
        json!({"account": signer.address().to_string(), "credits": 0})
    );
    wallet.get("/v1/ledger/balance").await.fails(401, "unauthorized");
    api.with_key(&refresh).get("/v1/metering/credits").await.fails(401, "unauthorized");
    api.post("/v1/iam/sessions/refresh", json!({"refreshToken": access}))
        .await
        .fails(401, "unauthorized");
    let forged = api
        .request(Method::GET, "/v1/metering/credits")
        .header("x-farebox-wallet", signer.address().to_string());
    forged.answer().await.fails(401, "unauthorized");
    assert!(!m.farebox.log().contains(&access));
}

#[tokio::test]
async fn a_wallet_reads_only_what_it_signed_without_a_key() {
    let shop = Shop::open("", "http://127.0.0.1:1").await;
    let (m, stranger) = (&shop.m, shop.signed_in(&new_signer()).await);
    m.buyer.link().await;
    let (keyed, wallet) = (m.buyer.buy(&m.url).await.paid(), shop.signed_in(&m.buyer.signer).await);
    let own = wallet.buy(&m.url[wallet.api.base.len()..], &json!({})).await.paid();
    assert!(
        !m.upstream
            .last()
            .headers
            .keys()
            .any(|name| name == "authorization" || name == "x-farebox-wallet")
    );

    let receipts = wallet.api.get("/v1/x402/settlements").await.ok()["settlements"].take();
    assert_eq!(json!([receipts[0]["id"], receipts[1]]), json!([own, null]));
    wallet.api.get(&format!("/v1/x402/settlements/{keyed}")).await.fails(404, "not_found");
    stranger.api.get(&format!("/v1/x402/settlements/{own}")).await.fails(404, "not_found");
    assert_eq!(stranger.api.get("/v1/x402/settlements").await.ok(), json!({"settlements": []}));
}

#[tokio::test]
async fn a_signature_with_a_bare_v_signs_in() {
    let (m, signer) = (Market::open().await, new_signer());
    let api = m.buyer.api.anonymous();
    let mut body = signed(&message(&api, &signer).await, &signer);
    let mut signature = hex::decode(text(&body["signature"])).unwrap();
    signature[64] -= 27;
    body["signature"] = hex::encode_prefixed(signature).into();
    assert!(api.post("/v1/iam/sessions", body).await.ok()["accessToken"].is_string());
}
