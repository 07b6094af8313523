//! Paying with an API key alone.

use super::*;

const BUDGETS: &str = "/v1/x402/budgets";

#[tokio::test]
async fn a_key_pays_only_once_its_own_org_has_turned_that_on_with_two_limits() {
    let m = Market::open().await;
    let (owner, key) = (&m.buyer.api, m.buyer.api.get("/v1/iam/me").await.ok()["keyId"].take());
    let limits = json!({"subject": key, "perPayment": "0.01", "perDay": "1"});
    let with = |field: &str, value: Value| {
        let mut budget = limits.clone();
        (budget["autoPay"], budget[field]) = (true.into(), value);
        budget
    };
    m.buyer.link().await;
    let address = json!(m.buyer.signer.address().to_string());
    for wrong in
        [with("perDay", Value::Null), with("perPayment", Value::Null), with("subject", address)]
    {
        assert!(owner.post(BUDGETS, wrong).await.fails(400, "invalid_request").contains("autoPay"));
    }
    let on = with("autoPay", true.into());
    let by_admin = m.farebox.admin.request(Method::POST, BUDGETS).header("x-org-id", &m.buyer.id);
    by_admin.json(&on).answer().await.fails(403, "forbidden");

    let get = |api: &Api| api.at(Method::GET, &m.url).answer();
    get(owner).await.challenge();
    owner.post(BUDGETS, limits.clone()).await.ok();
    get(owner).await.challenge();
    owner.post(BUDGETS, on).await.ok();
    let receipt = m.buyer.receipt(&get(owner).await.paid()).await.ok();
    assert_eq!(json!([receipt["payer"], receipt["amount"]]), json!([m.buyer.id, PRICE]));
    assert!(!m.upstream.last().headers.contains_key("authorization"));

    // None of these asks the key to pay.
    let other = owner.post("/v1/iam/keys", json!({})).await.ok();
    get(&owner.with_key(&text(&other["apiKey"]))).await.challenge();
    owner.at(Method::HEAD, &m.url).answer().await.challenge();
    owner.at(Method::GET, &m.url).header("accept-payment", "x402/exact").answer().await.challenge();
    let dear = owner.at(Method::GET, &m.list(json!({"price": "0.02"})).await).answer().await;
    assert!(dear.fails(402, "budget_exceeded").contains("perPayment"));
    owner.post(BUDGETS, limits).await.ok();
    get(owner).await.challenge();
    m.has_sold(1).await;
}

#[tokio::test]
async fn of_100_requests_at_once_against_a_budget_for_10_exactly_10_are_served() {
    let m = Market::open().await;
    let key = m.buyer.auto_paying("0.10").await;
    assert_eq!(key.at(Method::GET, &m.url).header("x-status", 500).answer().await.status, 500);
    let answers = join_all((0..100).map(|_| key.at(Method::GET, &m.url).answer())).await;
    let refused = answers.iter().filter(|answer| answer.body.contains("budget_exceeded"));
    assert_eq!(refused.count(), 90);
    assert_eq!(m.upstream.count(), 11);
    m.has_sold(10).await;
    m.at_rest().await;
}

#[tokio::test]
async fn a_plain_mcp_client_buys_with_a_key_and_is_stopped_at_its_budget() {
    let m = Market::open().await;
    let (key, tool) = (m.buyer.auto_paying("0.10").await, m.list_tool("one", json!({})).await);
    let mut client = plain_client(&vec![json!({"name": "one"}); 100]);
    let seen = output(client.env("URL", text(&tool["url"])).env("API_KEY", key.key.unwrap())).await;
    let (served, refused) = texts(&seen);
    assert_eq!((served.len(), m.upstream.count()), (10, 10));
    assert!(refused.iter().all(|why| why.contains("perDay budget of 0.10 USD")), "{refused:?}");
    m.has_sold(10).await;
}

#[tokio::test]
async fn an_idempotency_key_makes_many_requests_one_payment() {
    let m = Market::open().await;
    let key = m.buyer.auto_paying("1").await;
    let order = |body| {
        key.at(Method::POST, &m.url)
            .header("idempotency-key", "order-0000000001")
            .body(body)
            .answer()
    };
    let answers = join_all((0..30).map(|_| order("a"))).await;
    assert!(
        answers.iter().all(|answer| answer.status == 409 || answer.body == "call 1"),
        "{answers:?}"
    );
    m.at_rest().await;
    assert_eq!(order("a").await.body, "call 1");
    assert_eq!(order("b").await.json()["error"], "idempotency_key_reused");

    m.list_tool("one", json!({})).await;
    for _ in 0..2 {
        let call = json!({"name": "one", "_meta": {"farebox/idempotency-key": "order-0000000002"}});
        assert_eq!(key.rpc("tools/call", call).await["result"]["content"][0]["text"], "call 2");
    }
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_request_that_a_crash_cut_off_is_not_paid_for_again() {
    let mut m = Market::open().await;
    let key = m.buyer.auto_paying("1").await;
    m.upstream.hold();
    tokio::select! {
        _ = key.at(Method::GET, &m.url).answer() => panic!("the upstream is held"),
        () = m.upstream.called(1) => m.farebox.kill().await,
    }
    m.upstream.release();
    m.farebox.restart().await;
    key.at(Method::GET, &m.url).answer().await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_key_pays_once_for_a_large_upload_and_once_for_a_redirect() {
    let m = Market::open().await;
    let key = m.buyer.auto_paying("1").await;
    key.at(Method::POST, &m.url).body(vec![7; 3_000_000]).answer().await.paid();
    assert_eq!(m.upstream.last().body.len(), 3_000_000);

    m.upstream.redirect("/old", "307", "/new");
    assert_eq!(key.at(Method::GET, &m.at("/old")).answer().await.status, 307);
    key.at(Method::GET, &m.at("/new")).answer().await.paid();
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_loop_of_redirects_costs_a_key_nothing() {
    let m = Market::open().await;
    let key = m.buyer.auto_paying("1").await;
    m.upstream.redirect("/loop", "302", "/loop");
    for status in [302, 302, 302, 503] {
        assert_eq!(key.at(Method::GET, &m.at("/loop")).answer().await.status, status);
    }
    m.has_sold(0).await;
}
