//! Any publisher's model, paid out of a maximum, through the official clients of each API.

use super::*;

const WRITING: &str = "chat chat_stream responses responses_stream messages messages_stream";
/// 100 plain tokens at 2, 600 cached at 0.2, 200 written at 2.5 and 50 of output at 8 cost 0.00122.
const PROMPT: &str = "900 50 600 200";

async fn publish(m: &Market, model: &Model) -> Value {
    let listing = json!({
        "kind": "model", "name": "acme/tiny", "description": "Answers anything", "upstream": model.url, "wallet": m.wallet,
        "inputPerMillion": "2", "cachedInputPerMillion": "0.2", "cacheWritePerMillion": "2.5", "outputPerMillion": "8",
    });
    m.seller.api.post("/v1/marketplace/listings", listing).await.ok()
}

/// With no `key`, the buyer's wallet pays.
async fn call(m: &Market, key: Option<&str>, model: &str, calls: &str, prompt: &str) -> Vec<Value> {
    let mut client = script("model_clients.js");
    client
        .env("URL", format!("{}/ai", m.buyer.api.base))
        .env("PRIVATE_KEY", m.buyer.secret.to_string());
    client.env("ASSET", text(&m.buyer.api.get("/v1/ledger/asset").await.ok()["asset"]));
    client
        .env("MODEL", model)
        .env("CALLS", calls)
        .env("PROMPT", prompt)
        .envs(key.map(|key| ("API_KEY", key)));
    serde_json::from_str(&succeeds(&mut client).await).unwrap()
}

#[tokio::test]
async fn the_official_clients_are_billed_just_the_reported_usage_by_wallet_or_by_key() {
    let (m, model) = (Market::open().await, Model::start().await);
    publish(&m, &model).await;
    m.buyer.link().await;
    let key = m.buyer.auto_paying("1").await.key;
    for key in [None, key.as_deref()] {
        let seen = call(
            &m,
            key,
            "acme/tiny",
            &format!("{WRITING} embeddings openai_models anthropic_models"),
            PROMPT,
        )
        .await;
        let texts: Vec<_> =
            seen.iter().map(|it| it["text"].as_str().unwrap_or_else(|| panic!("{it}"))).collect();
        assert_eq!(texts[..6], [&format!("You said {PROMPT}"); 6]);
        assert_eq!(texts[6..], ["0.5,1.5", "acme/tiny", "acme/tiny"]);
    }
    m.at_rest().await;
    let charges = m.farebox.sql("ledger", "SELECT captured FROM settlements ORDER BY seq");
    assert_eq!(charges, [["1220"; 6].as_slice(), &["1800"]].concat().repeat(2));
    m.seller.has("0.01824", "0.00").await;
    let sent = model.requests.lock();
    assert_eq!(
        json!([
            sent[0]["max_tokens"],
            sent[2]["max_output_tokens"],
            sent[2]["store"],
            sent[4]["max_tokens"]
        ]),
        json!([300, 4096, false, 300])
    );
}

#[tokio::test]
async fn each_client_shows_the_reason_for_a_refusal_or_a_broken_stream() {
    let (m, model) = (Market::open().await, Model::start().await);
    publish(&m, &model).await;
    let (poor, keyed) = (m.buyer.auto_paying("0.001").await.key, m.buyer.api.key.as_deref());
    for (key, name, status, reason) in [
        (poor.as_deref(), "acme/tiny", 402, "perDay budget of 0.001"),
        (keyed, "acme/tiny", 402, "this costs up to"),
        (keyed, "other", 404, "no such model"),
        (Some("fbx_wrong"), "acme/tiny", 401, "the API key is unknown"),
    ] {
        for seen in call(&m, key, name, "chat responses_stream embeddings messages", PROMPT).await {
            assert!(seen["status"] == status && text(&seen["error"]).contains(reason), "{seen}");
        }
    }
    assert_eq!(model.count(), 0);

    let key = m.buyer.auto_paying("1").await.key;
    for seen in
        call(&m, key.as_deref(), "acme/tiny", "responses_stream messages_stream", "9 9 0 0 cut")
            .await
    {
        assert!(text(&seen["error"]).contains("broke off"), "{seen}");
    }
    m.at_rest().await;
    assert_eq!(m.farebox.count("ledger", "settlements WHERE captured BETWEEN 1 AND 200"), 2);
}

#[tokio::test]
async fn the_maximum_follows_the_request_and_a_slow_answer_outlasts_its_lease() {
    let (m, model) = (Market::with(RENEWED).await, Model::start().await);
    publish(&m, &model).await;
    let (buyer, path) =
        (Agent { api: m.buyer.api.clone(), signer: m.buyer.signer.clone() }, "/ai/acme/tiny");
    let limited =
        |tokens: u32| json!({"messages": prompt("10 5 held")["messages"], "max_tokens": tokens});
    let most = async |tokens| {
        text(&buyer.sign(path, &limited(tokens)).await.0["accepted"]["amount"])
            .parse::<u64>()
            .unwrap()
    };
    assert_eq!(most(300).await - most(100).await, 200 * 8);

    let slow = async {
        until("two renewals", || m.farebox.count("ledger", "settlements WHERE version > 2") == 1)
            .await;
        model.release.cancel();
    };
    let asked = limited(100);
    assert_eq!(
        tokio::join!(buyer.buy(path, &asked), slow).0.decoded("payment-response")["amount"],
        "60"
    );
    assert_eq!(buyer.buy(path, &prompt("1 1 broken")).await.status, 502);
    let stored = json!({"input": "1 1 0 0", "previous_response_id": "resp_1"});
    assert_eq!(
        buyer.api.post("/ai/acme/tiny/responses", stored).await.json()["error"]["code"],
        "invalid_request"
    );
    m.buyer.has("0.99994", "0.00").await;
}

#[tokio::test]
async fn only_the_operator_lends_and_every_public_model_is_in_discovery() {
    let shop = Shop::open("", NO_NODE).await;
    let (m, listing) = (&shop.m, publish(&shop.m, &shop.model).await);
    let path = format!("/v1/marketplace/listings/{}", text(&listing["id"]));
    let edit = async |path, fields: Value| {
        m.seller.api.request(Method::PATCH, path).json(&fields).answer().await
    };
    edit(&path, json!({"scheme": "exact"})).await.fails(403, "forbidden");
    edit(&shop.listings[2], json!({"scheme": "upto"})).await.fails(403, "forbidden");
    assert_eq!(edit(&path, json!({"maxOutputTokens": 100})).await.ok()["scheme"], "upto");

    // The operator's model is on credit for an account, in any API, and by `upto` for anyone else.
    shop.buyer().api.post("/ai/small/messages", prompt("500 200 0 0")).await.ok();
    shop.buyer().owes(&["pending 0.000126"]).await;
    assert_eq!(
        m.buyer.api.anonymous().post(MODEL, prompt("1 1")).await.challenge()["accepts"][0]["scheme"],
        "upto"
    );

    let found =
        m.buyer.api.get("/discovery/resources?scheme=upto&type=http").await.ok()["items"].take();
    let [first, second] = [0, 1].map(|at| &found[at]["metadata"]["model"]);
    assert_eq!(
        json!([first["name"], second["cachedInputPerMillion"], found[1]["accepts"][0]["amount"]]),
        json!(["small", "0.20", "2800"])
    );
    assert!(!found.to_string().contains(&shop.model.url));
}

#[tokio::test]
async fn debts_below_the_floor_wait_and_are_paid_in_one_transaction() {
    let anvil = Anvil::start().await;
    let config = anvil.own(&anvil.api.base)
        + "min_amount = '0.0003'\n[metering]\nmax_debt_per_payer = '0.0006'";
    let shop = Shop::within(anvil.market(&config).await, NO_NODE).await;
    let (agent, asked) = (shop.signed_in(&shop.m.buyer.signer).await, prompt("500 200"));
    for _ in 0..3 {
        agent.api.post(MODEL, asked.clone()).await.ok();
    }
    let payments = [agent.sign(MODEL, &asked).await, agent.sign(MODEL, &asked).await];
    assert_eq!(payments[0].0["accepted"]["amount"], "378");
    let sent = payments.each_ref().map(|payment| agent.paying(MODEL, &asked, payment).answer());
    futures_util::future::join_all(sent).await;
    assert_eq!(
        (anvil.used().await.len(), anvil.balance(shop.m.seller.signer.address()).await),
        (1, 378)
    );

    // What is left is too small to ask for, until it keeps a dearer call out.
    let dear = prompt(&format!("1 1 {}", "x".repeat(1700)));
    agent.buy(MODEL, &dear).await.paid();
    assert_eq!(anvil.used().await.len(), 2);
    shop.m.at_rest().await;
}

#[tokio::test]
async fn the_catalogue_shows_a_model_once_with_code_that_pays_for_it() {
    let (m, model) = (Market::open().await, Model::start().await);
    publish(&m, &model).await;
    m.buyer.link().await;
    let page = m.buyer.api.anonymous().request(Method::GET, "/console?query=tiny").answer().await;
    assert_eq!(page.body.matches("for a million tokens").count(), 1);
    let code = page.body.split_once("import { wrapFetch").unwrap().1;
    let code = code.split_once("</code>").unwrap().0.replace("&quot;", "\"");
    // The stand-in reads its usage from the prompt.
    let code = code.replace("Hello", "9 9");
    let mut node = script("--input-type=module");
    node.args(["--eval", &format!("import {{ wrapFetch{code}")]);
    let answer = succeeds(node.env("PRIVATE_KEY", m.buyer.secret.to_string())).await;
    assert!(answer.contains("You said 9 9"), "{answer}");
}
