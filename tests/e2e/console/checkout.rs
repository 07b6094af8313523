//! Paying in a browser.

use super::*;

const APPROVE: &str = "post_x402_vouchers";

fn as_browser(m: &Market, url: &str, cookie: &str) -> RequestBuilder {
    let request = m.buyer.api.anonymous().at(Method::GET, url);
    request
        .header("accept", "text/html")
        .header("sec-fetch-dest", "document")
        .header("cookie", cookie)
}

/// The console's page that the 402 page of `url` links to.
async fn approval_page(m: &Market, url: &str) -> String {
    let link = as_browser(m, url, "").answer().await.link("Pay from a Farebox balance");
    link.split_once("/console").unwrap().1.to_owned()
}

/// The cookie that the 402 page's script sets, once `tab` has approved the price.
async fn voucher(m: &Market, tab: &Tab, url: &str) -> String {
    let approved = tab.fill(&approval_page(m, url).await, APPROVE, &[], &[]).await;
    let voucher =
        approved.header("refresh").unwrap().strip_prefix(&format!("0; url={url}#")).unwrap();
    format!("farebox_payment={voucher}")
}

#[tokio::test]
async fn in_chromium_a_stranger_with_a_wallet_pays_once_on_anvil_through_every_mishap() {
    let anvil = Anvil::start().await;
    let m = Market::with(&anvil.own(&anvil.api.base)).await;
    anvil.mint(m.buyer.signer.address(), 100 * CENT).await;
    m.edit(json!({"name": "<b>Tides</b>", "signedQuotes": true})).await.ok();
    m.list_top_up(SEPOLIA).await;
    m.upstream.steer("/file", &[("x-set-content-disposition", "attachment; filename=tides.txt")]);
    m.upstream
        .steer("/large", &[("x-size", "2000000"), ("x-set-content-disposition", "attachment")]);
    m.upstream.redirect("/old", "302", "/new");
    let mut browser = script("checkout.js");
    browser.env("URL", &m.url).env("PASS_URL", m.list(json!({"accessSeconds": 3600})).await);
    browser
        .env("PRIVATE_KEY", m.buyer.secret.to_string())
        .env("API_KEY", m.buyer.api.key.as_ref().unwrap());
    browser.env("CLOSING_URL", m.list(json!({})).await);
    succeeds(browser.env("ADMIN_KEY", m.farebox.admin.key.as_ref().unwrap())).await;
    // A page, a file, a redirect and a pass; and then a top-up of 0.50, from which a page and a file are bought.
    let balances = [
        anvil.balance(m.buyer.signer.address()).await,
        anvil.balance(m.seller.signer.address()).await,
    ];
    assert_eq!((balances, m.upstream.count()), ([46 * CENT, 4 * CENT], 8));
    m.buyer.has("1.48", "0.00").await;
    assert!(!m.upstream.last().headers.contains_key("cookie"));
    m.at_rest().await;
}

#[tokio::test]
async fn a_voucher_pays_once_for_its_own_url_and_counts_against_the_budget_of_its_key() {
    let m = Market::open().await;
    let key = m.buyer.api.post("/v1/iam/keys", json!({"payOnly": true})).await.ok();
    m.buyer.api.post("/v1/x402/budgets", json!({"subject": key["id"], "perDay": PRICE})).await.ok();
    let tab = Tab::of(&m.buyer.api.with_key(&text(&key["apiKey"]))).await;
    let cookie = voucher(&m, &tab, &m.url).await;
    for other in [m.at("/other"), m.list(json!({})).await] {
        as_browser(&m, &other, &cookie).answer().await.shows("Payment required");
    }
    for _ in 0..3 {
        assert_eq!(
            as_browser(&m, &m.url, &format!("theirs=1; {cookie}")).answer().await.body,
            "call 1"
        );
    }
    assert_eq!(m.upstream.last().headers["cookie"], "theirs=1");
    m.edit(json!({"freePaths": ["/free"]})).await.ok();
    assert_eq!(as_browser(&m, &m.at("/free"), &cookie).answer().await.body, "call 2");
    assert!(as_browser(&m, &m.at("/other"), &cookie).answer().await.challenge()["error"].is_null());

    let refused = as_browser(&m, &m.url, &voucher(&m, &tab, &m.url).await).answer().await;
    assert!(
        refused
            .shows("budget")
            .header("set-cookie")
            .unwrap()
            .starts_with("farebox_payment=; Max-Age=0; Path=/r/lst_")
    );
    m.has_sold(1).await;
    assert!(!m.farebox.log().contains(&cookie[30..]));
}

#[tokio::test]
async fn no_other_site_and_no_changed_link_or_price_makes_a_signed_in_visitor_pay() {
    let m = Market::open().await;
    let (tab, page) = (Tab::of(&m.buyer.api).await, approval_page(&m, &m.url).await);
    let shown = tab.get(&page).await;
    assert!(
        shown
            .shows("Sold bySeller Co")
            .header("content-security-policy")
            .unwrap()
            .contains("frame-ancestors 'none'")
    );
    let form = |typed: &[(&str, &str)]| {
        tab.request(Method::POST, &page).form(&shown.form(&[("operation", APPROVE)], typed))
    };
    for forged in [
        form(&[("csrf", "")]),
        form(&[]).header("sec-fetch-site", "cross-site"),
        form(&[]).header("origin", "null"),
        form(&[("url", "https://elsewhere.example")]),
        form(&[("max", "1")]),
    ] {
        assert_eq!(forged.answer().await.header("refresh"), None);
    }
    as_browser(&m, &m.url, &format!("farebox_console={}", tab.token()))
        .answer()
        .await
        .shows("Payment required");

    let cookie = voucher(&m, &tab, &m.url).await;
    m.edit(json!({"price": "0.02"})).await.ok();
    as_browser(&m, &m.url, &cookie).answer().await.shows("the terms have changed");
    for junk in ["", "voucher.e30.e30", "pass-cookie.x", "%%%"] {
        assert_eq!(
            as_browser(&m, &m.url, &format!("farebox_payment={junk}")).answer().await.status,
            402
        );
    }
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_pass_in_a_cookie_opens_its_own_listing_until_it_is_refunded() {
    let m = Market::open().await;
    m.edit(json!({"accessSeconds": 3600})).await.ok();
    m.upstream.steer("/", &[("x-set-set-cookie", "theirs=1")]);
    let paid = as_browser(&m, &m.url, &voucher(&m, &Tab::of(&m.buyer.api).await, &m.url).await)
        .answer()
        .await;
    let cookies: Vec<_> = paid
        .headers
        .get_all("set-cookie")
        .iter()
        .map(|it| it.to_str().unwrap().split(';').next().unwrap())
        .collect();
    let ["theirs=1", pass] = cookies[..] else { panic!("{cookies:?}") };
    for path in ["/a", "/a", "/b"] {
        assert_eq!(as_browser(&m, &m.at(path), pass).answer().await.status, 200);
    }
    assert_eq!(
        as_browser(&m, &m.list(json!({"accessSeconds": 3600})).await, pass).answer().await.status,
        402
    );
    m.has_sold(1).await;
    m.seller.refund(paid.header("x-farebox-settlement").unwrap(), PRICE, "a").await.ok();
    as_browser(&m, &m.at("/a"), pass).answer().await.shows("Payment required");
    m.at_rest().await;
}

#[tokio::test]
async fn a_browser_whose_first_answer_under_a_pass_fails_gets_the_page_and_the_pass_on_reload() {
    let m = Market::open().await;
    m.edit(json!({"accessSeconds": 3600})).await.ok();
    let cookie = voucher(&m, &Tab::of(&m.buyer.api).await, &m.url).await;
    let load = || as_browser(&m, &m.url, &cookie);
    assert_eq!(load().header("x-status", "500").answer().await.status, 500);
    let reloaded = load().answer().await;
    let pass = reloaded.header("set-cookie").unwrap().split(';').next().unwrap();
    assert_eq!(as_browser(&m, &m.at("/a"), pass).answer().await.body, "call 3");
    m.has_sold(1).await;
    m.seller.refund(reloaded.header("x-farebox-pass").unwrap(), PRICE, "a").await.ok();
    load().answer().await.shows("Payment required");
}

#[tokio::test]
async fn a_browser_whose_payment_is_in_doubt_asks_again_by_itself_and_is_offered_no_second_one() {
    let (m, _facilitator) = doubtful_market("").await;
    let payment =
        Payment::new(&as_browser(&m, &m.url, "").answer().await.challenge(), &m.buyer.signer);
    let waiting =
        as_browser(&m, &m.url, &format!("farebox_payment={}", payment.header())).answer().await;
    waiting.shows("on its way").shows(&payment.id());
    assert_eq!(
        (waiting.status, waiting.header("refresh"), waiting.header("payment-required")),
        (503, Some("2"), None)
    );
}
