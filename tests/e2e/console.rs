//! The web pages, in Chromium and over plain HTTP.

use crate::harness::*;

const PAGES: [&str; 6] =
    ["", "/selling", "/listings", "/buying", "/receipts", "/statement.csv?role=payee"];

/// A sign-in, and the cookie that it gave.
struct Tab {
    api: Api,
    cookie: String,
}

impl Tab {
    async fn of(org: &Api) -> Self {
        let answer = org
            .anonymous()
            .request(Method::POST, "/console/sign-in")
            .form(&[("key", org.key.as_ref().unwrap())])
            .answer()
            .await;
        let (cookie, attributes) = answer.header("set-cookie").unwrap().split_once(';').unwrap();
        assert_eq!((answer.status, attributes), (303, " Path=/console; HttpOnly; SameSite=Lax"));
        Self { api: org.anonymous(), cookie: cookie.to_owned() }
    }

    fn request(&self, method: Method, page: &str) -> RequestBuilder {
        self.api.request(method, &format!("/console{page}")).header("cookie", &self.cookie)
    }

    async fn get(&self, page: &str) -> Answer {
        self.request(Method::GET, page).answer().await
    }

    async fn csrf(&self) -> String {
        self.get("").await.body.split(r#"name="csrf" value=""#).nth(1).unwrap()[..64].to_owned()
    }
}

/// `FAREBOX_SCREENSHOTS=FOLDER` keeps a picture of every page, wide and narrow.
#[tokio::test]
async fn in_chromium_a_publisher_lists_an_api_is_paid_and_refunds_and_names_stay_text() {
    let facilitator = Relay::to("http://127.0.0.1:1").await;
    facilitator.rule(|call, _| {
        Reaction::Say(
            if call == "verify" { 200 } else { 500 },
            json!({"isValid": true}).to_string(),
        )
    });
    let m = Market::with(&format!(
        "[marketplace]\nfee_percent = 10\n[[networks]]\nid = {SEPOLIA:?}\nfacilitator = {:?}",
        facilitator.url
    ))
    .await;
    let stranger = Org::create(&m.farebox.admin, "0").await;
    let terms = stranger.api.anonymous().at(Method::GET, &m.url).answer().await.challenge();
    stranger
        .pay(&m.url, &Payment::new(&terms, &stranger.signer))
        .await
        .fails(503, "payment_in_doubt");
    m.seller.api.delete(&m.listing).await.ok();
    m.buyer.link().await;

    let (publisher, mut browser) = (Org::create(&m.farebox.admin, "0").await, script("console.js"));
    for (name, api) in [
        ("PUBLISHER_KEY", &publisher.api),
        ("BUYER_KEY", &m.buyer.api),
        ("ADMIN_KEY", &m.farebox.admin),
    ] {
        browser.env(name, api.key.as_ref().unwrap());
    }
    browser
        .env("URL", &m.buyer.api.base)
        .env("UPSTREAM", &m.upstream.url)
        .env("PRIVATE_KEY", m.buyer.secret.to_string());
    println!("{}", succeeds(browser.env("ADDRESS", solana_address(&publisher))).await);
    publisher.has("0.20", "0.00").await;
    m.buyer.has("0.60", "0.00").await;
    m.at_rest().await;
}

#[tokio::test]
async fn no_page_shows_another_orgs_data() {
    let m = Market::open().await;
    m.edit(json!({"name": "secret plans", "private": true})).await.ok();
    let id = m.buyer.buy(&m.url).await.paid();
    m.at_rest().await;
    m.seller
        .api
        .post(
            "/v1/ledger/payouts",
            json!({"amount": "0.01", "destination": "secret bank", "ref": "a"}),
        )
        .await
        .ok();
    let (seller, stranger) = (
        Tab::of(&m.seller.api).await,
        Tab::of(&Org::create(&m.farebox.admin, "0").await.api).await,
    );
    let mut own = String::new();
    let filtered = format!("/receipts?role=payee&listing={}", m.listing_id());
    for page in PAGES.into_iter().chain([filtered.as_str()]) {
        own += &seller.get(page).await.body;
        let answer =
            stranger.request(Method::GET, page).header("x-org-id", &m.seller.id).answer().await;
        assert_eq!(answer.status, 200, "{answer:?}");
        for private in ["secret", &id[..11], &m.seller.id, &m.buyer.id, &m.upstream.url] {
            assert!(!answer.body.contains(private), "{page} shows {private}");
        }
    }
    assert!(own.contains("secret plans") && own.contains("secret bank") && own.contains(&id));
    for tab in [&stranger, &Tab::of(&m.farebox.admin).await] {
        assert_eq!(tab.get(&format!("/receipts/{id}")).await.status, 404);
    }
    assert_eq!(stranger.get(&format!("/admin?query={id}")).await.status, 403);
    let refund = [
        ("operation", "post_x402_settlements_by_id_refunds"),
        ("id", &id),
        ("amount", "0.01"),
        ("ref", "a"),
        ("csrf", &stranger.csrf().await),
    ];
    assert_eq!(stranger.request(Method::POST, "/selling").form(&refund).answer().await.status, 404);
}

#[tokio::test]
async fn a_form_needs_its_sessions_token_and_origin_and_a_session_ends_with_its_key() {
    let m = Market::open().await;
    let key = m.seller.api.post("/v1/iam/keys", json!({})).await.ok();
    let (tab, other) = (
        Tab::of(&m.seller.api.with_key(&text(&key["apiKey"]))).await,
        Tab::of(&m.seller.api).await,
    );
    let reprice = |csrf: &str| {
        let form = [
            ("operation", "patch_marketplace_listings_by_id"),
            ("id", m.listing_id()),
            ("price", "0.50"),
            ("csrf", csrf),
        ];
        tab.request(Method::POST, "/listings").form(&form)
    };
    let (csrf, foreign) = (tab.csrf().await, other.csrf().await);
    for forged in [
        reprice(""),
        reprice(&foreign),
        reprice(&csrf).header("origin", "null"),
        reprice(&csrf).header("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(forged.answer().await.status, 403);
    }
    assert_eq!(m.seller.api.get(&m.listing).await.ok()["price"], PRICE);
    assert_eq!(reprice(&csrf).answer().await.status, 303);
    assert!(
        tab.get("")
            .await
            .header("content-security-policy")
            .unwrap()
            .starts_with("default-src 'none'; style-src 'self'")
    );

    m.seller.api.delete(&format!("/v1/iam/keys/{}", text(&key["id"]))).await.ok();
    other.request(Method::POST, "/sign-out").form(&[("csrf", foreign)]).answer().await;
    for tab in [tab, other] {
        assert_eq!(tab.get("/selling").await.header("location"), Some("/console/sign-in"));
        assert!(!m.farebox.log().contains(&tab.cookie[16..]));
    }
}

#[tokio::test]
async fn a_browser_gets_a_page_with_the_same_402_headers_and_no_upstream_sets_our_cookie() {
    let m = Market::open().await;
    let ask = || m.buyer.api.anonymous().at(Method::GET, &m.url);
    let (program, browser) = (
        ask().answer().await,
        ask().header("accept", "text/html").header("user-agent", "Mozilla/5.0").answer().await,
    );
    assert_eq!(program.challenge(), browser.challenge());
    assert!(
        browser.body.contains("0.01 USD")
            && browser.header("content-type").unwrap().starts_with("text/html")
    );
    for (cookie, passes) in [("theirs=1", true), ("farebox_console=planted; Path=/console", false)]
    {
        let answer = m
            .buyer
            .paying(&m.url, &m.buyer.sign(&m.url).await)
            .header("x-set-set-cookie", cookie)
            .answer()
            .await;
        assert_eq!(answer.header("set-cookie").is_some(), passes);
    }
}

#[tokio::test]
async fn the_demo_leaves_a_console_running_on_sample_traffic() {
    let mut demo = Process::start(
        farebox().args(["demo", "--serve", "--listen", "0"]).env("FAREBOX_LOG", "warn"),
    )
    .await
    .unwrap();
    let api = Api::new(demo.url.trim_end_matches("/console"));
    let key = [demo.line().await, demo.line().await][1].rsplit(' ').next().unwrap().to_owned();
    let page = Tab::of(&api.with_key(&key)).await.get("/selling").await.body;
    assert!(
        page.contains("Tide tables")
            && page.matches("<rect").count() == 30
            && page.matches(r#"height="0""#).count() < 3
    );
    assert!(signal(demo.pid(), rustix::process::Signal::TERM) && demo.exit().await.success());
}
