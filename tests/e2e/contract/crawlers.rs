use super::*;

const MAX: &str = "crawler-max-price";

async fn crawler(order: Value) -> Value {
    succeeds(script("sign_crawler.js").arg(order.to_string())).await.parse().unwrap()
}

/// Gives `org` a crawler whose key comes from `seed`.
async fn enrol(org: &Org, seed: &str, required: &[&str]) -> Answer {
    let mut key = crawler(json!({"seed": seed.repeat(32), "org": org.id})).await;
    key["requiredComponents"] = json!(required);
    org.api.post("/v1/wallets/crawlers", key).await
}

impl Shop {
    async fn signed(&self, seed: &str, path: &str, requests: Value) -> Vec<RequestBuilder> {
        let signed =
            crawler(json!({"seed": seed.repeat(32), "url": self.m.at(path), "requests": requests}))
                .await;
        let request = |headers: &Value| {
            headers
                .as_object()
                .unwrap()
                .iter()
                .fold(self.at(Method::GET, path), |request, (name, value)| {
                    request.header(name, text(value))
                })
        };
        signed.as_array().unwrap().iter().map(request).collect()
    }
}

#[track_caller]
fn has_error(answer: &Answer, status: u16, code: &str) {
    assert_eq!(
        (answer.status, answer.header("crawler-error"), answer.header("crawler-charged")),
        (status, Some(code), None),
        "{answer:?}"
    );
}

#[tokio::test]
async fn a_token_pays_once_and_its_change_goes_back() {
    let shop = Shop::with("[crawlers]\nheader = 'X-Crawl-Token'").await;
    let (buyer, answer) = (&shop.m.buyer, shop.at(Method::GET, "/article?a").answer().await);
    let target = &shop.m.at("/article")["http://".len()..];
    assert_eq!(
        (answer.header("crawler-payment"), answer.header("crawler-price")),
        (Some(r#"realm="ai-crawl" currency="USD" price="0.50""#), Some("USD 0.50"))
    );
    assert_eq!(
        answer.json(),
        json!({"error": "payment_required", "price": "0.50", "currency": "USD", "target": target, "header": "x-crawl-token"})
    );

    let (token, small) = (shop.token("0.60").await, shop.token("0.10").await);
    buyer
        .api
        .post("/v1/ledger/tokens", json!({"count": 4, "value": "0.10"}))
        .await
        .fails(402, "insufficient_funds");
    assert_eq!(
        buyer.api.get("/v1/ledger/balance").await.ok(),
        json!({"available": "0.30", "pending": "0.00", "reserved": "0.70"})
    );
    for useless in [&small, "fbt_unknown"] {
        has_error(
            &shop.get().header("x-crawl-token", useless).answer().await,
            402,
            "PaymentFailed",
        );
    }
    let served = once_in_100(shop.get().header("x-crawl-token", &token)).await;
    assert_eq!(
        (served.header("crawler-charged"), shop.m.upstream.last().headers.get("x-crawl-token")),
        (Some("USD 0.50"), None)
    );
    assert_eq!(
        buyer.receipt(served.header("x-farebox-settlement").unwrap()).await.ok()["amount"],
        "0.50"
    );
    assert_eq!(
        buyer.api.delete("/v1/ledger/tokens").await.ok(),
        json!({"count": 1, "amount": "0.10"})
    );
    buyer.has("0.50", "0.00").await;

    assert_eq!(
        shop.get()
            .header("x-crawl-token", shop.token("0.50").await)
            .header("x-status", 500)
            .answer()
            .await
            .status,
        500
    );
    buyer.has("0.50", "0.00").await;
    shop.has_sold("0.50", 2).await;
    assert!(!String::from_utf8_lossy(&shop.m.farebox.dump()).contains(&token[4..]));
}

#[tokio::test]
async fn a_price_that_the_crawler_does_not_agree_to_spends_nothing() {
    let shop = Shop::open().await;
    let token = shop.token("1").await;
    let agreeing =
        |name: &str, price: &str| shop.get().header("crawler-payment", &token).header(name, price);
    for (request, status, code) in [
        (agreeing(MAX, "USD 0.49"), 402, "InvalidCrawlerMaxPrice"),
        (agreeing("crawler-exact-price", "USD 0.51"), 402, "InvalidCrawlerExactPrice"),
        (agreeing(MAX, "EUR 1"), 400, "InvalidCrawlerPriceValue"),
        (
            agreeing(MAX, "USD 1").header("crawler-exact-price", "USD 0.50"),
            400,
            "ConflictingPriceHeaders",
        ),
        (shop.get().header(MAX, "USD 1"), 400, "StrongAuthRequired"),
        (shop.get().header(MAX, "USD 1").header("signature", "a=:AA==:"), 400, "InvalidSignature"),
    ] {
        let answer = request.answer().await;
        has_error(&answer, status, code);
        assert_eq!(answer.header("crawler-price").is_some(), status == 402);
    }
    assert_eq!(
        agreeing("crawler-exact-price", "USD 0.5").answer().await.header("crawler-charged"),
        Some("USD 0.50")
    );
    shop.has_sold("0.50", 1).await;
}

#[tokio::test]
async fn a_signature_from_either_library_pays_once_from_its_orgs_balance() {
    let shop = Shop::open().await;
    enrol(&shop.m.buyer, "01", &[]).await.ok();
    enrol(&shop.m.seller, "01", &[]).await.fails(409, "conflict");
    let (headers, covered) = (
        json!({MAX: "USD 0.75", "signature-agent": "\"https://bot.test\""}),
        json!(["@authority", "signature-agent", MAX]),
    );
    let every =
        json!(["@method", "@target-uri", "@path", "@query", "@scheme", "@request-target", MAX]);
    let sound = json!({"headers": headers, "components": covered});
    let requests = json!([
        sound, {"headers": headers, "components": every, "generic": true}, sound,
        {"headers": headers}, {"headers": headers, "components": covered, "age": 301}, {"headers": headers, "components": ["signature-agent", MAX]}, {"headers": {}},
    ]);
    let [first, generic, unfunded, uncovered, expired, unaddressed, priceless] =
        shop.signed("01", "/a?b", requests).await.try_into().unwrap();
    let tampered = again(&first).header("signature-agent", "\"https://other.test\"");
    for request in [uncovered, expired, unaddressed, tampered] {
        has_error(&request.answer().await, 400, "InvalidSignature");
    }
    has_error(&priceless.answer().await, 402, "MissingCrawlerPrice");
    has_error(
        &shop.signed("02", "", json!([sound])).await.remove(0).answer().await,
        400,
        "StrongAuthRequired",
    );
    assert_eq!(once_in_100(first).await.header("crawler-charged"), Some("USD 0.50"));
    assert!(!shop.m.upstream.last().headers.contains_key("signature"));
    assert_eq!(generic.answer().await.status, 200);
    has_error(&unfunded.answer().await, 403, "PaymentFailed");
    shop.has_sold("1.00", 2).await;
}

#[tokio::test]
async fn a_signature_from_before_a_restore_pays_nothing() {
    let mut shop = Shop::open().await;
    enrol(&shop.m.buyer, "01", &[]).await.ok();
    shop.m.farebox.kill().await;
    let a_minute_ago = farebox_kit::Clock::system().wall_ms() - 60_000;
    shop.m.farebox.sql("ledger", &format!("UPDATE identity SET restored_ms = {a_minute_ago}"));
    shop.m.farebox.restart().await;
    let aged =
        |age| json!({"headers": {MAX: "USD 0.50"}, "components": ["@authority", MAX], "age": age});
    let [old, new] = shop.signed("01", "", json!([aged(90), aged(0)])).await.try_into().unwrap();
    has_error(&old.answer().await, 400, "InvalidSignature");
    assert_eq!(new.answer().await.status, 200);
}

#[tokio::test]
async fn an_orgs_token_needs_its_own_crawler_and_the_required_components() {
    let shop = Shop::open().await;
    enrol(&shop.m.buyer, "01", &["Crawler-Max-Price"]).await.ok();
    enrol(&shop.m.seller, "02", &[]).await.ok();
    let headers = json!({MAX: "USD 1", "crawler-payment": shop.token("0.50").await});
    let requests =
        json!([{"headers": headers}, {"headers": headers, "components": ["@authority", MAX]}]);
    let [uncovered, sound] = shop.signed("01", "", requests.clone()).await.try_into().unwrap();
    has_error(
        &shop.get().header("crawler-payment", text(&headers["crawler-payment"])).answer().await,
        400,
        "StrongAuthRequired",
    );
    has_error(
        &shop.signed("02", "", requests).await.remove(1).answer().await,
        403,
        "CrawlerForbidden",
    );
    has_error(&uncovered.answer().await, 400, "InvalidSignature");
    assert_eq!(sound.answer().await.status, 200);
    shop.has_sold("0.50", 1).await;
}

#[tokio::test]
async fn a_site_is_priced_by_path_and_its_rules_are_free() {
    let m = Market::open().await;
    m.buyer.api.at(Method::GET, &m.at("/robots.txt")).answer().await.challenge();
    m.edit(json!({"freePaths": ["/about", "/css/*"], "pathPrices": {"/premium/*": "0.03", "/robots.txt": "1"}})).await.ok();
    let site = json!({"host": "https://Blog.Test/", "listing": m.listing_id()});
    m.seller.api.post("/v1/marketplace/sites", site.clone()).await.fails(403, "forbidden");
    assert_eq!(m.farebox.admin.post("/v1/marketplace/sites", site).await.ok()["host"], "blog.test");
    let at = |method, path: &str| m.buyer.api.request(method, path).header("host", "blog.test");

    for path in [
        "/robots.txt",
        "/sitemap.xml",
        "/security.txt",
        "/.well-known/security.txt",
        "/crawlers.json",
        "/about",
        "/css/a.css?v=2",
    ] {
        assert_eq!(
            (at(Method::GET, path).answer().await.status, m.upstream.last().target),
            (200, path.into())
        );
    }
    for (method, path, amount) in [
        (Method::GET, "/", "10000"),
        (Method::GET, "/v1/iam/me", "10000"),
        (Method::GET, "/about/us", "10000"),
        (Method::POST, "/sitemap.xml", "10000"),
        (Method::GET, "//Premium/a", "30000"),
    ] {
        assert_eq!(
            at(method, path).answer().await.challenge()["accepts"][0]["amount"],
            amount,
            "{path}"
        );
    }
    let challenge = at(Method::GET, "/premium/a").answer().await.challenge();
    assert_eq!(
        text(&challenge["resource"]["url"]),
        m.farebox.admin.base.replace("127.0.0.1", "blog.test") + "/premium/a"
    );
    at(Method::GET, "/premium/a")
        .header("payment-signature", Payment::new(&challenge, &m.buyer.signer).header())
        .answer()
        .await
        .paid();
    let told = m.upstream.last().headers;
    assert!(told["x-forwarded-host"].as_bytes().starts_with(b"blog.test"), "{told:?}");
    m.has_sold(3).await;
    m.farebox.admin.delete("/v1/marketplace/sites/blog.test").await.ok();
    at(Method::GET, "/about").answer().await.fails(404, "not_found");
}

#[tokio::test]
async fn a_free_page_takes_no_query_and_shows_the_upstream_no_unspent_token() {
    let shop = Shop::open().await;
    assert_eq!(shop.at(Method::GET, "/robots.txt?q=paid").answer().await.status, 402);
    shop.m.edit(json!({"freePaths": ["/about"]})).await.ok();
    let head = shop
        .at(Method::HEAD, "/about")
        .header("crawler-payment", shop.token("1").await)
        .header("signature", "a=:AA==:");
    assert_eq!(head.answer().await.status, 200);
    assert!(
        ["crawler-payment", "signature"].iter().all(|name| !shop
            .m
            .upstream
            .last()
            .headers
            .contains_key(*name))
    );
}
