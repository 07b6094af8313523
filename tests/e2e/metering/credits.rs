use futures_util::future::join_all;

use super::*;

const NODE: &str = "/rpc/eth/mainnet";

fn call(id: u32, method: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": []})
}

async fn with_credits() -> (Anvil, Relay, Shop, Agent) {
    let anvil = Anvil::start().await;
    let relay = Relay::to(&anvil.api.base).await;
    let shop = Shop::open(RECONCILE_OFTEN, &relay.url).await;
    let buyer = shop.buyer();
    assert_eq!(buyer.buy(PURCHASE, &json!({})).await.ok()["balance"], 50);
    (anvil, relay, shop, buyer)
}

#[tokio::test]
async fn of_200_calls_at_once_against_credits_for_50_exactly_50_are_served() {
    let (_anvil, relay, shop, buyer) = with_credits().await;
    let answers = join_all((0..200).map(|id| buyer.api.post(NODE, call(id, "eth_chainId")))).await;
    let (served, refused): (Vec<_>, Vec<_>) =
        answers.iter().partition(|answer| answer.status == 200);
    assert_eq!(
        (served.len(), relay.count("eth_chainId"), buyer.credits().await),
        (50, 50, json!(0))
    );
    assert!(served.iter().all(|answer| answer.json()["result"] == "0x14a34"));
    for answer in refused {
        assert!(answer.fails(402, "insufficient_credits").ends_with(PURCHASE));
        assert_eq!(answer.json()["bundle"], "default");
    }
    assert_eq!(shop.m.at_rest().await["grants"], 1);
}

#[tokio::test]
async fn a_batch_costs_its_weights_and_what_the_node_fails_at_is_given_back() {
    let (_anvil, relay, shop, buyer) = with_credits().await;
    let logs = json!({"jsonrpc": "2.0", "id": "a", "method": "eth_getLogs", "params": [{}]});
    let batch =
        buyer.api.post(NODE, json!([call(1, "eth_chainId"), logs, call(2, "no_suchMethod")])).await;
    assert_eq!(
        (batch.ok().as_array().unwrap().len(), batch.header("x-farebox-credits")),
        (3, Some("29"))
    );
    buyer
        .api
        .post(NODE, json!([call(1, "eth_getLogs"), call(2, "ETH_GETLOGS")]))
        .await
        .fails(402, "insufficient_credits");
    for reaction in [Reaction::Say(429, "key hush is over quota".into()), Reaction::Drop] {
        relay.on("eth_getLogs", reaction);
        assert!(
            !buyer
                .api
                .post(NODE, logs.clone())
                .await
                .fails(502, "upstream_failed")
                .contains("hush")
        );
    }
    assert_eq!(buyer.credits().await, 29);
    buyer.api.anonymous().post(NODE, logs.clone()).await.fails(401, "unauthorized");
    buyer.api.post("/rpc/eth/other", logs).await.fails(404, "not_found");
    shop.m.at_rest().await;
}

#[tokio::test]
async fn one_payment_sent_many_times_grants_once_and_only_to_its_buyer() {
    let shop = Shop::open("", "http://127.0.0.1:1").await;
    shop.m.buyer.link().await;
    let (owner, thief, none) = (
        shop.signed_in(&shop.m.buyer.signer).await,
        shop.signed_in(&new_signer()).await,
        json!({}),
    );
    let anonymous = Agent { api: owner.api.anonymous(), signer: owner.signer.clone() };
    let payment = anonymous.sign(PURCHASE, &none).await;
    let answers =
        join_all((0..30).map(|_| anonymous.paying(PURCHASE, &none, &payment).answer())).await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 200).count(), 1);
    thief.paying(PURCHASE, &none, &payment).answer().await.is_spent(&payment.id());
    assert_eq!([owner.credits().await, thief.credits().await], [50, 0]);
    shop.m.has_sold(1).await;
}

#[tokio::test]
async fn a_kill_between_settling_and_granting_grants_once_with_or_without_the_buyer() {
    for resent in [false, true] {
        let mut shop = Shop::open(QUICK, "http://127.0.0.1:1").await;
        let (buyer, none) = (shop.buyer(), json!({}));
        let payment = buyer.sign(PURCHASE, &none).await;
        let request = || {
            buyer.paying(PURCHASE, &none, &payment).header("idempotency-key", "one-purchase-0001")
        };
        let stall = shop.m.farebox.stall("metering");
        let lost = tokio::spawn(request().try_answer());
        until("the settlement", || {
            shop.m.farebox.count("ledger", "settlements WHERE payment = 'settled'") == 1
        })
        .await;
        shop.m.farebox.kill().await;
        drop(stall);
        assert!(!lost.await.unwrap().is_ok_and(|answer| answer.status == 200));
        assert_eq!(shop.m.farebox.count("metering", "grants"), 0);
        shop.m.farebox.restart().await;
        if resent {
            assert_eq!(request().answer().await.ok()["balance"], 50);
        }
        assert_eq!(shop.m.at_rest().await["payments"], json!({"delivered": 1}));
        assert_eq!(buyer.credits().await, 50);
        shop.m.has_sold(1).await;
    }
}

#[tokio::test]
async fn a_kill_during_a_call_returns_its_credits() {
    let (_anvil, relay, mut shop, buyer) = with_credits().await;
    relay.on("eth_getLogs", Reaction::After(Default::default()));
    tokio::spawn(buyer.api.request(Method::POST, NODE).json(&call(1, "eth_getLogs")).try_answer());
    until("the call", || relay.count("eth_getLogs") == 1).await;
    assert_eq!(buyer.credits().await, 30);
    shop.m.farebox.kill().await;
    shop.m.farebox.books_balance().await;
    shop.m.farebox.restart().await;
    assert_eq!(buyer.credits().await, 50);
}

#[tokio::test]
async fn only_the_operator_lists_a_metered_kind_and_the_gateway_never_serves_one() {
    let shop = Shop::open("", "http://127.0.0.1:1").await;
    let m = &shop.m;
    m.try_list(json!({"kind": "rpc", "name": "eth/other", "price": null}))
        .await
        .fails(403, "forbidden");
    m.seller.api.delete(&shop.listings[0]).await.fails(403, "forbidden");
    for (mut listing, status, cause) in [
        (json!({"kind": "bundle", "name": " Default ", "price": "1", "credits": 1}), 409, "name"),
        (json!({"kind": "bundle", "name": "big", "price": "1"}), 400, "credits"),
        (json!({"kind": "bundle", "name": "big", "credits": 1}), 400, "price"),
        (json!({"kind": "rpc", "name": "eth", "upstream": m.upstream.url}), 400, "name"),
        (
            json!({"kind": "model", "name": "big", "upstream": m.upstream.url}),
            400,
            "inputPerMillion",
        ),
        (json!({"name": "api", "price": "1", "credits": 1}), 400, "credits"),
    ] {
        listing["wallet"] = json!(m.wallet);
        let answer = shop.as_operator(Method::POST, "/v1/marketplace/listings", listing).await;
        assert!(
            answer.status == status && text(&answer.json()["message"]).starts_with(cause),
            "{answer:?}"
        );
    }
    let node = shop.listings[1].rsplit('/').next().unwrap();
    m.buyer.api.get(&format!("/r/{node}")).await.fails(404, "not_found");
    let prices = m.buyer.api.anonymous().get("/v1/metering/prices").await.ok()["prices"].take();
    assert_eq!(
        json!([
            prices[0]["credits"],
            prices[1]["weights"]["eth_getlogs"],
            prices[2]["outputPerMillion"]
        ]),
        json!([50, 20, "0.28"])
    );
}
