//! What lets the gateway fit an app: slugs, its own login, large bodies, WebSockets and prices by route.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

#[tokio::test]
async fn a_slug_serves_its_listing_and_never_passes_to_another_org() {
    let m = Market::open().await;
    let url = text(&m.edit(json!({"slug": " Weather "})).await.ok()["url"]);
    assert_eq!(url, format!("{}/r/weather", m.buyer.api.base));
    for url in [&url, &m.url] {
        m.buyer.buy(&format!("{url}/today?a=1")).await.paid();
        assert_eq!(m.upstream.last().target, "/today?a=1");
    }
    m.try_list(json!({"slug": "weather"})).await.fails(409, "conflict");
    m.edit(json!({"slug": "climate"})).await.ok();
    m.buyer.buy(&url).await.paid();
    m.seller.api.delete(&m.listing).await.ok();
    m.buyer.api.at(Method::GET, &url).answer().await.fails(404, "not_found");
    let theirs =
        json!({"name": "a", "slug": "weather", "price": PRICE, "wallet": m.buyer.link().await});
    m.buyer.api.post("/v1/marketplace/listings", theirs).await.fails(409, "conflict");
    assert_eq!(m.list(json!({"slug": "weather"})).await, url);
}

#[tokio::test]
async fn an_upstream_gets_its_own_token_if_it_asks_and_never_a_farebox_key() {
    let m = Market::open().await;
    let key = m.buyer.api.key.clone().unwrap();
    let buy = async |token: &str, key: &str| {
        let payment = m.buyer.sign(&m.url).await.header();
        let asked = m.buyer.api.with_key(token).at(Method::GET, &m.url);
        asked.header("farebox-key", key).header("payment-signature", payment).answer().await
    };
    buy("its own", &key).await.paid();
    assert!(!m.upstream.last().headers.contains_key("authorization"));
    m.buyer
        .api
        .with_key("its own")
        .at(Method::GET, &m.url)
        .answer()
        .await
        .fails(401, "unauthorized");

    m.edit(json!({"passAuthorization": true})).await.ok();
    buy("its own", &key).await.paid();
    assert_eq!(m.upstream.last().headers["authorization"], "Bearer its own");
    assert!(!format!("{:?}", m.upstream.last().headers).contains(&key));
    buy(&key, &key).await.paid();
    assert!(!format!("{:?}", m.upstream.last().headers).contains(&key));
    for (token, key) in [("its own", "wrong"), (&key[..key.len() - 1], key.as_str())] {
        buy(token, key).await.fails(401, "unauthorized");
    }
    m.has_sold(3).await;
    let balance = m.buyer.api.anonymous().request(Method::GET, "/v1/ledger/balance");
    assert_eq!(balance.header("farebox-key", &key).answer().await.ok()["available"], "0.97");
}

#[tokio::test]
async fn an_upstream_is_told_its_services_host_only_when_the_request_came_by_it() {
    let m = Market::open().await;
    let admin = &m.farebox.admin;
    let wallet = admin.post("/v1/wallets", json!({"address": new_signer().address().to_string()}));
    let listing = json!({
        "name": "a", "price": "0", "wallet": wallet.await.ok()["id"],
        "upstream": m.upstream.url, "serviceUrl": "https://api.example.com:8443",
    });
    let id = text(&admin.post("/v1/marketplace/listings", listing).await.ok()["id"]);
    let own = &admin.base["http://".len()..];
    for (host, told) in [("API.example.com", "api.example.com:8443"), ("other.example", own)] {
        admin
            .anonymous()
            .request(Method::GET, &format!("/r/{id}"))
            .header("host", host)
            .answer()
            .await;
        assert_eq!(m.upstream.last().headers["x-forwarded-host"], told);
    }
}

#[tokio::test]
async fn no_redirect_carries_a_farebox_key_to_another_site() {
    let m = Market::open().await;
    let (key, away) = (m.buyer.api.key.clone().unwrap(), "http://127.0.0.1:1/file");
    m.upstream.redirect("/", "303", away);
    let buy = async |method| {
        let asked = m.buyer.api.anonymous().at(method, &m.url).header("farebox-key", &key);
        asked.header("payment-signature", m.buyer.sign(&m.url).await.header()).answer().await
    };
    assert!(buy(Method::GET).await.fails(502, "upstream_failed").contains("Farebox-Key"));
    m.has_sold(0).await;
    let done = buy(Method::POST).await;
    assert_eq!([done.header("location"), done.header("content-location")], [None, Some(away)]);
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_body_on_disk_is_tied_to_its_payment_and_keeps_to_its_limits() {
    let m = Market::with(
        "max_body_bytes = 100_000\nmax_upload_bytes = 1_000_000\n[limits]\nmax_spooled_bytes = 1",
    )
    .await;
    m.edit(json!({"maxBodyBytes": 1_000_000})).await.ok();
    let upload = |body: &[u8], payment: &Payment| {
        let asked = m.buyer.api.at(Method::POST, &m.url).body(body.to_vec());
        asked
            .header("idempotency-key", payment.id())
            .header("payment-signature", payment.header())
            .answer()
    };
    let (payment, body) = (m.buyer.sign(&m.url).await, vec![7; 1_000_001]);
    upload(&body, &payment).await.fails(413, "body_too_large");
    let declared = head("POST", &m.url, "payment-signature: e30\r\ncontent-length: 600001\r\n");
    let unfinished = async || {
        let mut socket = Stranger(1).send(&m.url, &declared).await;
        socket.write_all(&body[..600_000]).await.unwrap();
        read_answer(&mut socket).await.unwrap()
    };
    // There is room for only one of them.
    let (_, refusal) = tokio::select! { one = unfinished() => one, other = unfinished() => other };
    assert!(String::from_utf8(refusal).unwrap().contains("max_spooled_bytes"));
    eventually(async || {
        let answer = upload(&body[..300_000], &payment).await;
        (answer.status == 200).then_some(()).ok_or(answer.body)
    })
    .await;
    assert!(m.upstream.last().body == body[..300_000]);
    assert_eq!(m.upstream.last().headers["content-length"], "300000");
    assert_eq!(upload(&body[..300_000], &payment).await.body, "call 1");
    assert!(upload(&vec![8; 300_000], &payment).await.status >= 400);
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_websocket_is_closed_when_its_life_is_over() {
    let mut m = Market::open().await;
    m.farebox.restart_with(|config| config + "websocket_life_ms = 300\n").await;
    let upstream = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    m.edit(json!({"upstream": format!("http://{}", upstream.local_addr().unwrap())})).await.ok();
    m.buyer.link().await;
    let payment = m.buyer.sign(&m.url).await.header();
    let upgrade = "connection: upgrade\r\nupgrade: websocket\r\n";
    let mut buyer =
        Stranger(1).get(&m.url, &format!("{upgrade}payment-signature: {payment}\r\n")).await;
    let (mut socket, mut heard) = (upstream.accept().await.unwrap().0, String::new());
    while !heard.ends_with("\r\n\r\n") {
        heard.push(socket.read_u8().await.unwrap().into());
    }
    heard.clear();
    socket
        .write_all(format!("HTTP/1.1 101 Switching\r\n{upgrade}\r\nhello").as_bytes())
        .await
        .unwrap();
    buyer.read_to_string(&mut heard).await.unwrap();
    assert!(heard.starts_with("HTTP/1.1 101") && heard.ends_with("\r\n\r\nhello"), "{heard}");
    socket.read_to_string(&mut heard).await.unwrap();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_listing_that_is_priced_by_route_shows_its_range() {
    let m = Market::open().await;
    let prices = json!({"GET /a/{id}": "0.02", "POST /a/{id}": "0.05"});
    m.edit(json!({"price": "0", "pathPrices": prices})).await.ok();
    for (method, amount) in [(Method::GET, "20000"), (Method::POST, "50000")] {
        let terms = m.buyer.api.at(method, &m.at("/a/7")).answer().await.challenge();
        assert_eq!(terms["accepts"][0]["amount"], amount);
    }
    let found = m.buyer.api.get("/discovery/resources").await.ok()["items"][0].take();
    assert_eq!(
        json!([found["metadata"]["pathPrices"], found["accepts"][0]["amount"]]),
        json!([prices, "50000"])
    );
    let mut command = farebox();
    command
        .env("FAREBOX_URL", &m.seller.api.base)
        .env("FAREBOX_API_KEY", m.seller.api.key.as_ref().unwrap());
    let listed = succeeds(command.args(["marketplace", "listings", "list"])).await;
    assert!(listed.contains("0.02 to 0.05"), "{listed}");
    let page = m.buyer.api.anonymous().get("/console").await.body;
    assert!(page.contains("0.02 to $0.05") && !page.contains("Free"), "{page}");
}
