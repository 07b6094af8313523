//! A redirect within a listing carries its payment to the target.

use crate::harness::*;

const KEY: &str = "a-key-of-sixteen-bytes";

/// Follows redirects as a client does, with the same payment. Returns every status and the end.
async fn follow(m: &Market, method: Method, url: &str, key: Option<&str>) -> (Vec<u16>, Answer) {
    let challenge = m.buyer.api.at(method.clone(), url).answer().await.challenge();
    let payment = Payment::new(&challenge, &m.buyer.signer);
    let (mut method, mut url, mut statuses) = (method, url.to_owned(), Vec::new());
    loop {
        let request =
            m.buyer.api.at(method.clone(), &url).header("payment-signature", payment.header());
        let request =
            key.iter().fold(request, |request, key| request.header("idempotency-key", *key));
        let answer = request.answer().await;
        statuses.push(answer.status);
        let Some(location) = answer.header("location") else { return (statuses, answer) };
        url = location.to_owned();
        if answer.status < 304 {
            method = Method::GET;
        }
    }
}

#[tokio::test]
async fn stock_clients_follow_a_python_slash_redirect_to_the_goods_for_one_charge() {
    let m = Market::open().await;
    let app = Process::start(&mut script("starlette_app.py")).await.unwrap();
    let url = m.list(json!({"upstream": app.url})).await + "/items?q=a%7Cb|c~%7E";
    for (sales, client) in [(1, "x402_fetch.js"), (2, "x402_requests.py")] {
        let got = stock_client(client, &m.buyer, &url).await;
        assert_eq!(
            json!([got["status"], got["body"]]),
            json!([200, "the goods for a question"]),
            "{client}"
        );
        m.has_sold(sales).await;
    }
    // This client hands a redirect to its caller, who then asks for the target and signs again.
    assert_eq!(stock_client("mppx.js", &m.buyer, &url).await["status"], 307);
    let target = url.replace("/items", "/items/");
    assert_eq!(stock_client("mppx.js", &m.buyer, &target).await["status"], 200);
    m.has_sold(3).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_payment_pays_for_the_target_once_and_for_nothing_else() {
    let m = Market::open().await;
    m.upstream.redirect("/a", "307", "/b");
    let payment = m.buyer.sign(&m.at("/a")).await;
    assert_eq!(m.buyer.pay(&m.at("/a"), &payment).await.status, 307);
    m.leases_end().await;
    for other in ["/a", "/c", "/b?more"] {
        m.buyer.pay(&m.at(other), &payment).await.is_spent(&payment.id());
    }
    m.buyer.paying(&m.at("/b"), &payment).body("more").answer().await.is_spent(&payment.id());
    let target = m.at("/b");
    let twins =
        futures_util::future::join_all((0..20).map(|_| m.buyer.pay(&target, &payment))).await;
    assert_eq!(twins.iter().filter(|answer| answer.status == 200).count(), 1);
    assert_eq!(m.upstream.settlements(), [payment.id(), payment.id()]);
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_client_that_signs_again_for_the_target_is_charged_once() {
    let m = Market::open().await;
    m.upstream.redirect("/a", "302", "/b");
    assert_eq!(m.buyer.buy(&m.at("/a")).await.status, 302);
    m.buyer.buy(&m.at("/b")).await.paid();
    m.has_sold(1).await;
    assert_eq!(m.at_rest().await["payments"], json!({"covered": 1, "delivered": 1}));
}

#[tokio::test]
async fn a_payment_follows_three_redirects_and_never_to_a_dearer_target() {
    let m = Market::open().await;
    m.edit(json!({"pathPrices": {"/dear": "0.02"}, "freePaths": ["/free"]})).await.ok();
    for (from, to) in [
        ("/0", "/1"),
        ("/1", "/2"),
        ("/2", "/3"),
        ("/3", "/4"),
        ("/up", "/dear"),
        ("/down", "/free"),
    ] {
        m.upstream.redirect(from, "307", to);
    }
    for (sales, path, statuses) in [
        (1, "/1", &[307, 307, 307, 200][..]),
        (2, "/0", &[307, 307, 307, 307, 402]),
        (3, "/up", &[307, 402]),
        (4, "/down", &[307, 200]),
    ] {
        let (seen, end) = follow(&m, Method::GET, &m.at(path), None).await;
        assert_eq!((&seen[..], end.header("payment-required")), (statuses, None), "{path}");
        m.has_sold(sales).await;
    }
    assert_eq!(m.upstream.count(), 4 + 4 + 1 + 2);
}

#[tokio::test]
async fn a_target_that_fails_undoes_the_sale_unless_the_first_request_did_work_of_its_own() {
    let m = Market::with(QUICK).await;
    m.upstream.steer("/gone", &[("x-status", "404")]);
    m.upstream.redirect("/slash", "307", "/gone");
    m.upstream.redirect("/moved", "301", "/gone");
    m.upstream.redirect("/create", "303", "/gone");
    assert_eq!(follow(&m, Method::POST, &m.at("/moved"), None).await.0, [301, 404]);
    assert_eq!(follow(&m, Method::POST, &m.at("/slash"), None).await.0, [307, 404]);
    m.has_sold(0).await;
    let (statuses, end) = follow(&m, Method::POST, &m.at("/create"), None).await;
    assert_eq!(
        (statuses, &end.decoded("payment-response")["success"]),
        (vec![303, 404], &json!(true))
    );
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_client_that_turns_its_request_into_a_get_is_served_for_one_charge() {
    let m = Market::open().await;
    let own_url = format!("{}/form", m.upstream.url.replace("http:", "https:"));
    for (sales, method, status, to, signs_again) in [
        (1, Method::POST, 303, "/result", false),
        (2, Method::PUT, 302, "/result", false),
        (3, Method::DELETE, 302, "/result", true),
        (4, Method::POST, 303, &own_url, false),
    ] {
        let payment = m.buyer.sign(&m.url).await.edited(|payment| drop(payment["resource"].take()));
        // httpx sends this header again with the GET.
        let send = |method, url: &str, payment: &Payment| {
            let request = m.buyer.api.at(method, url).header("payment-signature", payment.header());
            request.header("content-type", "multipart/form-data; boundary=b")
        };
        let upload = send(method, &m.at("/form"), &payment).body("--b\r\n\r\n1\r\n--b--");
        let first = upload.header("x-status", status).header("x-set-location", to).answer().await;
        let payment = if signs_again { payment.another(&m.buyer.signer) } else { payment };
        send(Method::GET, first.header("location").unwrap(), &payment).answer().await.paid();
        m.has_sold(sales).await;
    }
}

#[tokio::test]
async fn a_redirect_that_nobody_follows_is_a_sale_and_one_to_another_host_is_one_at_once() {
    let m = Market::with(QUICK).await;
    m.upstream.redirect("/a", "307", "/b");
    m.upstream.redirect("/away", "302", "http://localhost:9/file");
    for (sales, path) in [(1, "/a"), (2, "/away")] {
        assert!(m.buyer.buy(&m.at(path)).await.header("location").is_some());
        m.has_sold(sales).await;
    }
    m.at_rest().await;
}

#[tokio::test]
async fn an_idempotency_key_follows_too_and_then_fetches_the_answer_of_the_target() {
    let m = Market::open().await;
    m.upstream.redirect("/a", "307", "/b");
    for statuses in [&[307, 200][..], &[200]] {
        let (seen, end) = follow(&m, Method::GET, &m.at("/a"), Some(KEY)).await;
        assert_eq!((&seen[..], end.body.as_str()), (statuses, "call 2"));
    }
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_upstream_that_is_listed_with_the_wrong_scheme_charges_nobody() {
    let m = Market::open().await;
    m.upstream.redirect("/a", "301", &format!("{}/a", m.upstream.url.replace("http:", "https:")));
    assert!(m.buyer.buy(&m.at("/a")).await.fails(502, "upstream_failed").contains("https://"));
    m.has_sold(0).await;
}
