//! The reverse proxy.

use crate::harness::*;

#[tokio::test]
async fn the_upstream_gets_the_request_and_the_payer_but_no_credential_or_forgery() {
    let m = Market::open().await;
    let listing = m.edit(json!({"upstream": format!("{}/v2/", m.upstream.url), "secretHeader": "X-Secret: hush"})).await;
    assert!(listing.ok()["secretHeaderName"] == "x-secret" && !listing.body.contains("hush"));
    let url = m.at("/things/1?q=a%20b");
    let payment = m.buyer.sign(&url).await;
    let mut request = m
        .buyer
        .api
        .at(Method::PUT, &url)
        .header("payment-signature", payment.header())
        .body("the body");
    for forged in [
        "x-farebox-payer",
        "x_farebox_payer",
        "x-farebox-settlement",
        "x-secret",
        "x_secret",
        "x-org-id",
        "x-forwarded-for",
        "x-http-method-override",
    ] {
        request = request.header(forged, "forged");
    }
    let request =
        request.header("connection", "x-farebox-payer, x-secret").header("x-mine", "kept");
    let answer = request
        .header("x-status", 201)
        .header("x-set-x-theirs", "kept")
        .header("x-set-payment-response", "forged")
        .answer()
        .await;
    assert_eq!(
        (answer.status, answer.header("x-theirs"), answer.body.as_str()),
        (201, Some("kept"), "call 1")
    );
    assert_eq!(answer.decoded("payment-response")["transaction"], payment.id());

    let call = m.upstream.last();
    assert_eq!(
        (call.method.as_str(), call.target.as_str(), &call.body[..]),
        ("PUT", "/v2/things/1?q=a%20b", &b"the body"[..])
    );
    for (name, value) in [
        ("x-farebox-payer", m.buyer.id.as_str()),
        ("x-farebox-from", &m.buyer.signer.address().to_string()),
        ("x-farebox-settlement", &payment.id()),
        ("x-secret", "hush"),
        ("x-mine", "kept"),
        ("x-forwarded-for", "127.0.0.1"),
        ("host", &m.upstream.url["http://".len()..]),
        ("content-length", "8"),
    ] {
        assert_eq!(call.headers[name], value, "{name}");
    }
    assert!(
        call.headers
            .iter()
            .all(|(name, value)| value != "forged" || name.as_str().starts_with("x-set-")),
        "{call:?}"
    );
    assert!(
        !call.headers.contains_key("authorization")
            && !call.headers.contains_key("payment-signature")
    );
}

#[tokio::test]
async fn only_a_trusted_proxy_may_say_where_a_request_came_from() {
    let m = Market::with("trusted_proxies = [\"127.0.0.1/32\"]").await;
    let free = m.list(json!({"price": "0"})).await;
    m.buyer
        .api
        .at(Method::GET, &free)
        .header("x-forwarded-for", "192.0.2.1")
        .header("x-forwarded-proto", "https")
        .answer()
        .await;
    let headers = m.upstream.last().headers;
    assert!(
        headers["x-forwarded-for"] == "192.0.2.1, 127.0.0.1"
            && headers["x-forwarded-proto"] == "https",
        "{headers:?}"
    );
}

#[tokio::test]
async fn a_cookie_of_one_seller_never_reaches_another() {
    let m = Market::open().await;
    let [first, second] =
        [m.list(json!({"price": "0"})).await, m.list(json!({"price": "0"})).await];
    m.upstream.steer("/", &[("x-set-set-cookie", "sid=1; Path=/; Domain=127.0.0.1")]);
    let program =
        "import sys, requests\nbuyer = requests.Session()\nfor url in sys.argv[1:]: buyer.get(url)";
    for (next, cookie) in [(format!("{second}/b"), None), (format!("{first}/a"), Some("sid=1"))] {
        let mut python = tokio::process::Command::new(in_repo("tests/clients/.venv/bin/python"));
        succeeds(python.env("NO_PROXY", "127.0.0.1").args(["-c", program, &first, &next])).await;
        assert_eq!(
            m.upstream.last().headers.get("cookie").map(|text| text.to_str().unwrap()),
            cookie
        );
    }
}

#[tokio::test]
async fn the_challenge_is_no_store_and_a_paid_answer_is_private() {
    let m = Market::open().await;
    assert_eq!(
        m.buyer.api.at(Method::GET, &m.url).answer().await.header("cache-control"),
        Some("no-store")
    );
    let request = m
        .buyer
        .paying(&m.url, &m.buyer.sign(&m.url).await)
        .header("x-set-cdn-cache-control", "max-age=600");
    let paid =
        request.header("x-set-cache-control", "public, max-age=600, s-maxage=600").answer().await;
    assert_eq!(
        (paid.header("cache-control"), paid.header("cdn-cache-control")),
        (Some("private, max-age=600"), None)
    );
}

#[tokio::test]
async fn a_page_on_another_origin_can_read_the_challenge_pay_and_read_the_receipt() {
    let m = Market::open().await;
    let from_a_page =
        |request: RequestBuilder| request.header("origin", "https://page.example").answer();
    let asked = "authorization,payment-signature,access-control-expose-headers";
    let preflight = m
        .buyer
        .api
        .anonymous()
        .at(Method::OPTIONS, &m.url)
        .header("access-control-request-method", "PUT");
    let preflight = from_a_page(preflight.header("access-control-request-headers", asked)).await;
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-headers")),
        (204, Some(asked))
    );
    assert_eq!(preflight.header("access-control-allow-methods"), Some("PUT"));

    let challenge = from_a_page(m.buyer.api.at(Method::GET, &m.url)).await;
    let payment = Payment::new(&challenge.challenge(), &m.buyer.signer);
    let paid = from_a_page(
        m.buyer
            .paying(&m.url, &payment)
            .header("x-set-access-control-allow-origin", "https://own.example"),
    )
    .await;
    for (answer, header) in
        [(&preflight, ""), (&challenge, "PAYMENT-REQUIRED"), (&paid, "PAYMENT-RESPONSE")]
    {
        assert_eq!(
            answer.headers.get_all("access-control-allow-origin").iter().collect::<Vec<_>>(),
            ["*"]
        );
        assert!(answer.header("access-control-expose-headers").unwrap().contains(header));
    }
    assert_eq!((paid.status, m.upstream.count()), (200, 1));
}

#[tokio::test]
async fn no_spelling_of_a_path_is_served_unpaid_and_the_priced_path_is_the_one_forwarded() {
    let m = Market::open().await;
    let paid = m.list(json!({"upstream": format!("{}/paid", m.upstream.url)})).await;
    let free = m.list(json!({"upstream": format!("{}/free", m.upstream.url), "price": "0"})).await;
    for climb in [
        "/../paid",
        "/%2e%2e/paid",
        "/..%2Fpaid",
        "/..;/paid",
        "/..%5cpaid",
        "/%252e%252e/paid",
        "/a/../../paid",
    ] {
        assert_eq!(raw("GET", &format!("{free}{climb}"), "").await, 400, "{climb}");
    }
    for path in ["/x%c0", "/a%2Fb", "//a", "/./a"] {
        assert_eq!(raw("GET", &format!("{paid}{path}"), "").await, 402, "{path}");
    }
    assert_eq!(raw("TRACE", &free, "").await, 405);
    assert_eq!(m.upstream.count(), 0);
    for path in ["", "/", "/x%c0", "/a%2Fb"] {
        m.buyer.buy(&format!("{paid}{path}")).await.paid();
        assert_eq!(m.upstream.last().target, format!("/paid{path}"));
    }
}

#[tokio::test]
async fn head_gets_the_challenge_of_get_and_is_never_charged() {
    let m = Market::open().await;
    let url = m.list(json!({"price": "0", "methodPrices": {"get": PRICE}})).await;
    let challenge = m.buyer.api.at(Method::GET, &url).answer().await.challenge();
    let payment = Payment::new(&challenge, &m.buyer.signer);
    assert_eq!(m.buyer.api.at(Method::HEAD, &url).answer().await.challenge(), challenge);
    assert_eq!(
        m.buyer
            .api
            .at(Method::HEAD, &url)
            .header("payment-signature", payment.header())
            .answer()
            .await
            .challenge(),
        challenge
    );
    assert_eq!(raw("get", &url, "").await, 402);
    assert_eq!(m.upstream.count(), 0);
    assert_eq!(m.buyer.api.at(Method::POST, &url).answer().await.status, 200);
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_body_over_the_limit_is_413_before_any_challenge_or_charge() {
    let m = Market::with("max_body_bytes = 1000").await;
    let payment = m.buyer.sign(&m.url).await;
    m.buyer
        .paying(&m.url, &payment)
        .body(vec![0; 1001])
        .answer()
        .await
        .fails(413, "body_too_large");
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n3e9\r\n{}\r\n0\r\n", "x".repeat(1001));
    assert_eq!(raw("POST", &m.url, &chunked).await, 413);
    m.buyer.paying(&m.url, &payment).body(vec![0; 1000]).answer().await.paid();
}

#[tokio::test]
async fn a_private_upstream_that_is_not_allowed_is_refused_at_connect_time() {
    let mut m = Market::open().await;
    m.farebox.restart_with(|config| config.replace("[\"127.0.0.1\"]", "[]")).await;
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let url = m.list(json!({"upstream": m.upstream.url.replace("127.0.0.1", host)})).await;
        assert!(
            m.buyer.buy(&url).await.fails(502, "upstream_not_allowed").contains("allow_upstreams")
        );
    }
    assert_eq!(m.upstream.count(), 0);
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_redirect_is_never_followed_and_one_to_a_private_address_is_refused() {
    let m = Market::open().await;
    let redirect = async |to: &str| {
        m.buyer
            .paying(&m.url, &m.buyer.sign(&m.url).await)
            .header("x-status", 302)
            .header("x-set-location", to)
            .answer()
            .await
    };
    let private = tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap();
    redirect(&format!("http://{}/", private.local_addr().unwrap()))
        .await
        .fails(502, "upstream_not_allowed");
    assert!(futures_util::FutureExt::now_or_never(private.accept()).is_none());
    m.has_sold(0).await;
    for to in ["/moved?a=b".to_owned(), format!("{}/moved?a=b", m.upstream.url)] {
        let answer = redirect(&to).await;
        assert_eq!(
            (answer.status, answer.header("location")),
            (302, Some(m.at("/moved?a=b").as_str()))
        );
    }
    assert_eq!(m.upstream.count(), 3);
}

#[tokio::test]
async fn a_listing_that_names_itself_ends_in_508() {
    let m = Market::open().await;
    m.edit(json!({"upstream": m.url, "price": "0"})).await.ok();
    m.buyer.api.at(Method::GET, &m.url).answer().await.fails(508, "loop_detected");
}
