use super::*;

const EXTENSION: &str = "sbproxy-requirement";

impl Shop {
    async fn verified(&self, tokens: &[&str]) -> Value {
        let jwks = format!("{}/.well-known/sbproxy/quote-keys.json", self.m.farebox.admin.base);
        succeeds(script("verify_quote.js").arg(jwks).args(tokens)).await.parse().unwrap()
    }

    async fn quote(&self, rail: &str) -> String {
        text(&self.entry(rail).await["quote_token"])
    }
}

#[tokio::test]
async fn jose_verifies_quotes_before_during_and_after_a_rotation() {
    let shop = Shop::with("[quotes]\nlife_ms = 12000\nrotation_ms = 12000").await;
    let (old, challenge, payment) =
        (shop.quote("x402").await, shop.challenge().await, shop.m.buyer.sign(&shop.m.url).await);
    let before = shop.verified(&[&old]).await[0].take();
    assert_eq!(
        (&before["rail"], &before["amount_micros"], &before["listing"]),
        (&json!("x402"), &json!(500_000), &json!(shop.m.listing_id()))
    );

    let kid = shop.m.farebox.admin.post("/v1/x402/quote-keys", json!({})).await.ok()["kid"].take();
    let header = |token: &str| token.split('.').next().unwrap().to_owned();
    let new = eventually(async || {
        Some(shop.quote("x402").await)
            .filter(|new| header(new) != header(&old))
            .ok_or("the old key signs".into())
    })
    .await;
    assert_eq!(shop.charging(&challenge, "spt_a").answer().await.status, 200);
    shop.m.buyer.pay(&shop.m.url, &payment).await.paid();
    let during = shop.verified(&[&old, &new]).await;
    assert_eq!((&during[0]["kid"], &during[1]["kid"]), (&before["kid"], &kid));

    let keys = async || {
        shop.m.farebox.admin.anonymous().get("/.well-known/sbproxy/quote-keys.json").await.ok()["keys"].as_array().unwrap().len()
    };
    eventually(async || (keys().await == 1).then_some(()).ok_or("two keys".into())).await;
    let after = shop.verified(&[&old, &shop.quote("mpp").await]).await;
    assert_eq!((&after[0], &after[1]["kid"]), (&json!("ERR_JWKS_NO_MATCHING_KEY"), &kid));
}

#[tokio::test]
async fn a_quote_cannot_cross_rails_or_routes_or_be_changed() {
    let shop = Shop::open().await;
    let (m, token) = (&shop.m, shop.token("0.50").await);
    let (payment, for_a_card) = (m.buyer.sign(&m.url).await, shop.quote("mpp").await);
    let (for_x402, echo) = (
        text(&payment.0["extensions"][EXTENSION]["info"]["quote"]),
        &payment.0["extensions"][EXTENSION],
    );
    assert!(
        jsonschema::is_valid(&echo["schema"], &echo["info"])
            && echo["schema"]["additionalProperties"] == false
    );
    let echoing = |quote: &str| {
        m.buyer.paying(
            &m.url,
            &payment
                .edited(|payment| payment["extensions"][EXTENSION]["info"]["quote"] = quote.into()),
        )
    };
    let bare = |payment: &mut Value| drop(payment.as_object_mut().unwrap().remove("resource"));
    for (request, complaint) in [
        (echoing(&for_a_card), "another rail"),
        (shop.get().header("payment-quote", &for_x402), "another rail"),
        (
            shop.get().header("crawler-payment", &token).header("payment-quote", &for_x402),
            "another rail",
        ),
        (m.buyer.paying(&m.at("/other"), &payment.edited(bare)), "another request"),
        (m.buyer.paying(&m.url, &payment).body("another body"), "another request"),
        (echoing(&for_x402.replacen('.', ".A", 1)), "not signed"),
        (
            m.buyer.paying(&m.url, &payment.edited(|payment| payment["extensions"] = json!({}))),
            "must echo",
        ),
    ] {
        let answer = request.answer().await;
        let crawled = answer.json().get("header").is_some();
        assert!(
            answer.challenge()["error"] == "invalid_quote"
                && (crawled || answer.body.contains(complaint)),
            "{answer:?}"
        );
    }
    let renamed = payment
        .edited(|payment| payment["extensions"][EXTENSION]["info"]["id"] = "q".repeat(16).into());
    m.buyer.pay(&m.url, &renamed).await.rechallenges("invalid_payment_requirements");
    m.buyer.pay(&m.url, &payment).await.paid();
    shop.has_sold("0.50", 1).await;
}

#[tokio::test]
async fn a_quote_cannot_outlive_its_expiry() {
    let shop = Shop::with("[quotes]\nlife_ms = 1").await;
    let (payment, intent) = (shop.m.buyer.sign(&shop.m.url).await, shop.confirmed().await);
    the_next_second().await;
    for request in [shop.m.buyer.paying(&shop.m.url, &payment), intent] {
        assert!(request.answer().await.fails(402, "invalid_quote").contains("expired"));
    }
}

#[tokio::test]
async fn only_one_credential_spends_a_quote_and_that_one_can_come_back() {
    let shop = Shop::open().await;
    let (m, first) = (&shop.m, shop.m.buyer.sign(&shop.m.url).await);
    let keyed = |n: usize| {
        m.buyer
            .paying(&m.url, &first.another(&m.buyer.signer))
            .header("idempotency-key", format!("{n:016}"))
    };
    let rivals: Vec<_> = (0..20).map(keyed).collect();
    let answers = join_all(rivals.iter().map(|request| again(request).answer())).await;
    let winner = answers.iter().position(|answer| answer.status == 200).unwrap();
    answers
        .iter()
        .enumerate()
        .filter(|(at, _)| *at != winner)
        .for_each(|(_, answer)| answer.rechallenges("invalid_quote"));
    assert_eq!(again(&rivals[winner]).answer().await.body, answers[winner].body);
    once_in_100(m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await)).await.paid();
    shop.has_sold("1.00", 2).await;
}
