//! The web pages, in Chromium and over plain HTTP.

mod admin;
mod checkout;
mod forms;
mod pages;

use crate::harness::*;

const PAGES: [&str; 9] = [
    "",
    "/selling",
    "/listings",
    "/buying",
    "/receipts",
    "/statement",
    "/statement/rows.csv",
    "/receipts.csv?role=payee",
    "/statement.csv?role=payee",
];

/// A facilitator that verifies anything, and never says what became of it.
async fn doubtful_market(config: &str) -> (Market, Relay) {
    let facilitator = Relay::to("http://127.0.0.1:1").await;
    facilitator.rule(|call, _| {
        Reaction::Say(
            if call == "verify" { 200 } else { 500 },
            json!({"isValid": true}).to_string(),
        )
    });
    let network = format!("[[networks]]\nid = {SEPOLIA:?}\nfacilitator = {:?}", facilitator.url);
    (Market::with(&format!("{config}\n{network}")).await, facilitator)
}

/// Has a new wallet pay on the chain, and returns its payment and the answer.
async fn pay_on_chain(m: &Market) -> (String, Answer) {
    let (api, signer) = (m.buyer.api.anonymous(), new_signer());
    let payment = Payment::new(&api.at(Method::GET, &m.url).answer().await.challenge(), &signer);
    (
        payment.id(),
        api.at(Method::GET, &m.url).header("payment-signature", payment.header()).answer().await,
    )
}

fn expire_all(m: &Market) {
    m.farebox.sql("ledger", "UPDATE settlements SET expires_ms = created_ms");
}

/// `FAREBOX_SCREENSHOTS=FOLDER` keeps a picture of every page, wide and narrow.
#[tokio::test]
async fn in_chromium_a_publisher_signs_up_lists_an_api_is_paid_and_refunds_and_names_stay_text() {
    let (mut m, _facilitator) =
        doubtful_market("signup = 'open'\n[marketplace]\nfee_percent = 10").await;
    pay_on_chain(&m).await.1.fails(503, "payment_in_doubt");
    m.seller.api.delete(&m.listing).await.ok();
    m.buyer.link().await;
    m.list_top_up(SEPOLIA).await;
    m.farebox.kill().await;
    expire_all(&m);
    m.farebox.restart().await;

    let mut browser = script("console.js");
    for (name, api) in [("BUYER_KEY", &m.buyer.api), ("ADMIN_KEY", &m.farebox.admin)] {
        browser.env(name, api.key.as_ref().unwrap());
    }
    browser
        .env("URL", &m.buyer.api.base)
        .env("UPSTREAM", &m.upstream.url)
        .env("PRIVATE_KEY", m.buyer.secret.to_string());
    let key = succeeds(browser.env("ADDRESS", solana_address(&m.seller))).await;
    let publisher =
        Org { api: m.seller.api.with_key(key.trim()), ..Org::create(&m.farebox.admin, "0").await };
    publisher.has("0.20", "0.00").await;
    m.buyer.has("5.60", "0.00").await;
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
    let asked =
        ["/statement", "/statement/rows.csv"].map(|page| format!("{page}?org={}", m.seller.id));
    for page in PAGES.into_iter().chain(asked.iter().map(String::as_str)) {
        own += &seller.get(page).await.body;
        let answer =
            stranger.request(Method::GET, page).header("x-org-id", &m.seller.id).answer().await;
        assert_eq!(answer.status, 200, "{answer:?}");
        for private in
            ["secret plans", "secret bank", &id[..11], "Seller Co", &m.buyer.id, &m.upstream.url]
        {
            assert!(!answer.body.contains(private), "{page} shows {private}");
        }
    }
    assert!(own.contains("secret plans") && own.contains("secret bank") && own.contains(&id));
    for tab in [&stranger, &Tab::of(&m.farebox.admin).await] {
        assert_eq!(tab.get(&format!("/receipts/{id}")).await.status, 404);
    }
    for page in [
        format!("/admin?query={id}"),
        format!("/admin/orgs/{}", m.seller.id),
        "/admin/orgs".into(),
        "/admin/audit".into(),
    ] {
        assert_eq!(stranger.get(&page).await.status, 403);
    }
    assert_eq!(stranger.get(&format!("/listings/{}", m.listing_id())).await.status, 404);
    stranger
        .get(&format!("/receipts?role=payee&listing={}", m.listing_id()))
        .await
        .shows("No receipt matches")
        .hides(&id[..11]);
    let key =
        [("operation", "post_iam_keys"), ("as", &m.seller.id), ("csrf", &stranger.csrf().await)];
    assert_eq!(stranger.request(Method::POST, "/buying").form(&key).answer().await.status, 200);
    assert_eq!(m.seller.api.get("/v1/iam/keys").await.ok()["keys"].as_array().unwrap().len(), 1);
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
        assert_eq!(
            tab.get("/selling").await.header("location"),
            Some("/console/sign-in?next=%2Fconsole%2Fselling")
        );
        assert!(!m.farebox.log().contains(&tab.token()));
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
