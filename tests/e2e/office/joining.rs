//! Sign-up, and keys that can only read.

use super::*;

const SIGN_UPS: &str = "/v1/iam/signups";

#[tokio::test]
async fn sign_up_is_closed_until_the_operator_opens_it() {
    let m = Market::open().await;
    m.buyer.api.anonymous().post(SIGN_UPS, json!({"name": "new"})).await.fails(403, "forbidden");
    Tab::new(&m.buyer.api).get("/sign-up").await.shows("Sign-up is closed");
}

#[tokio::test]
async fn sign_ups_are_limited_for_each_address_and_in_all_over_the_api_and_in_the_console() {
    let limits = "[limits]\nmax_signups_per_hour = 3\nmax_signups_per_hour_per_address = 2";
    let m =
        Market::with(&format!("signup = 'open'\ntrusted_proxies = ['127.0.0.1']\n{limits}")).await;
    let (api, tab) = (m.buyer.api.anonymous(), Tab::new(&m.buyer.api));
    let sign_up = |from: &str, name: &str| {
        api.request(Method::POST, SIGN_UPS)
            .header("x-forwarded-for", from)
            .json(&json!({"name": name}))
            .answer()
    };
    let in_console = |from: &str, name: &str| {
        let form = [("operation", "post_iam_signups"), ("name", name)];
        tab.request(Method::POST, "/sign-up").header("x-forwarded-for", from).form(&form).answer()
    };
    sign_up("192.0.2.1", " ").await.fails(400, "invalid_request");
    let joined = api.with_key(&text(&sign_up("192.0.2.1", "One").await.ok()["apiKey"]));
    let me = joined.get("/v1/iam/me").await.ok();
    assert_eq!(
        json!([me["name"], me["superAdmin"], available(&joined).await]),
        json!(["One", false, "0.00"])
    );
    in_console("192.0.2.1", "Two").await.shows("fbx_");
    in_console("192.0.2.1", "Two").await.shows("Already sent");
    assert_eq!(in_console("192.0.2.1", "Three").await.shows("too many sign-ups").status, 429);
    sign_up("192.0.2.2", "Three").await.ok();
    let refused = sign_up("192.0.2.3", "Four").await;
    refused.fails(429, "too_many_signups");
    assert!(refused.header("retry-after").is_some());
    assert_eq!(m.farebox.count("iam", "acts WHERE type = 'iam.org.signed_up'"), 3);
}

#[tokio::test]
async fn a_read_only_key_reads_and_neither_pays_nor_changes_anything() {
    let m = Market::open().await;
    let key = m.buyer.api.post("/v1/iam/keys", json!({"readOnly": true})).await.ok();
    let reader = m.buyer.api.with_key(&text(&key["apiKey"]));
    m.buyer
        .api
        .post(
            "/v1/x402/budgets",
            json!({"subject": key["id"], "perPayment": "1", "perDay": "1", "autoPay": true}),
        )
        .await
        .ok();
    assert_eq!(available(&reader).await, "1.00");
    let signed = reader
        .at(Method::GET, &m.url)
        .header("payment-signature", m.buyer.sign(&m.url).await.header());
    for refused in [signed.answer().await, reader.at(Method::GET, &m.url).answer().await] {
        refused.fails(403, "forbidden");
    }
    for path in [
        "/v1/iam/keys",
        "/v1/ledger/payouts",
        "/v1/ledger/tokens",
        "/v1/x402/vouchers",
        "/credits/purchase/any",
        "/rpc/a/b",
    ] {
        assert!(
            reader.post(path, json!({})).await.fails(403, "forbidden").contains("only read"),
            "{path}"
        );
    }
    m.has_sold(0).await;
}
