use super::*;

fn challenges(answer: &Answer) -> Vec<&'static str> {
    ["payment-required", "www-authenticate", "crawler-payment"]
        .into_iter()
        .filter(|name| answer.header(name).is_some())
        .collect()
}

#[tokio::test]
async fn a_preference_picks_the_challenge_and_orders_the_rails() {
    let shop = Shop::open().await;
    let all = ["payment-required", "www-authenticate", "crawler-payment"];
    for (header, value, sent, kinds) in [
        ("accept", "*/*", &all[..], &[][..]),
        ("accept-payment", "=;,", &all, &[]),
        ("accept-payment", "tempo/charge", &all, &[]),
        ("accept-payment", "x402;q=0.5, stripe;intent=charge", &all[1..2], &["mpp", "x402"]),
        ("accept-payment", "crawler, mpp, x402", &all[..1], &["x402", "mpp", "crawler"]),
        ("accept-payment", "evm/charge, stripe/charge", &all[..2], &["x402", "mpp"]),
        ("accept", "application/x402+json", &all[..1], &["x402"]),
        ("accept", "application/mpp+json", &all[1..2], &["mpp"]),
        ("accept", MULTI_RAIL, &all, &["x402", "mpp", "stripe", "crawler"]),
    ] {
        let answer = shop.get().header(header, value).answer().await;
        let listed: Vec<_> = answer.json()["rails"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|rail| text(&rail["kind"]))
            .collect();
        assert_eq!(
            (answer.status, answer.header("cache-control"), &challenges(&answer)[..]),
            (402, Some("no-store"), sent),
            "{value}"
        );
        assert_eq!(listed, kinds, "{value}");
    }
    assert_eq!((shop.m.upstream.count(), shop.stripe.statuses().len()), (0, 0));
}

#[tokio::test]
async fn the_multi_rail_body_and_the_406_have_the_contracts_members() {
    let shop = Shop::open().await;
    let answer = shop.get().header("accept-payment", "x402").answer().await;
    let (body, rail) = (answer.json(), &answer.json()["rails"][0]);
    let rail = json!({"kind": "x402", "version": "2", "amount_micros": 500_000, "currency": "USD", "expires_at": rail["expires_at"], "quote_token": rail["quote_token"]});
    assert_eq!(
        body,
        json!({"rails": [rail], "agent_choice_method": "header_negotiation", "policy": "first_match_wins"})
    );
    assert_eq!(
        (answer.header("content-type"), text(&rail["expires_at"]).len()),
        (Some(MULTI_RAIL), 20)
    );

    let refused = shop.get().header("accept-payment", "lightning").answer().await;
    let body = json!({"error": "no_acceptable_rail", "supported_rails": ["x402", "mpp", "stripe", "crawler"], "target": shop.m.url["http://".len()..]});
    assert_eq!((refused.status, refused.json(), challenges(&refused)), (406, body, vec![]));
}

#[tokio::test]
async fn a_challenge_writes_nothing() {
    let shop = Shop::open().await;
    let before = shop.m.farebox.dump();
    shop.get().header("accept", MULTI_RAIL).answer().await.challenge();
    assert!(shop.m.farebox.dump() == before);
}

#[tokio::test]
async fn stock_clients_pay_one_listing_by_card_and_by_x402() {
    let shop = Shop::open().await;
    let (m, asset) = (&shop.m, text(&shop.m.buyer.api.get("/v1/ledger/asset").await.ok()["asset"]));
    for (paid, client) in ["mppx_stripe.js", "pympp_stripe.py"].into_iter().enumerate() {
        let got: Value = succeeds(script(client).env("URL", &m.url)).await.parse().unwrap();
        assert_eq!(
            (&got["status"], &got["reference"]),
            (&json!(200), &json!(format!("pi_{paid}"))),
            "{client}: {got}"
        );
    }
    m.buyer.link().await;
    m.farebox
        .admin
        .post("/v1/ledger/deposits", json!({"org": m.buyer.id, "amount": "0.50", "ref": "more"}))
        .await
        .ok();
    for client in ["x402_fetch.js", "x402_requests.py", "mppx.js"] {
        let mut command = script(client);
        command
            .env("URL", &m.url)
            .env("ASSET", &asset)
            .env("PRIVATE_KEY", m.buyer.secret.to_string());
        let got: Value = succeeds(&mut command).await.parse().unwrap();
        assert_eq!(got["receipt"]["success"], true, "{client}: {got}");
    }
    shop.has_sold("2.50", 5).await;
}
