//! Listing tools, and paying for them over MCP.

use futures_util::future::join_all;
use rustix::process::Signal;

use crate::harness::*;

async fn import(m: &Market, url: &str, price: &str) -> Answer {
    let import =
        json!({"upstream": url, "price": price, "wallet": m.wallet, "secretHeader": "X-Secret: s"});
    m.seller.api.post("/v1/marketplace/imports", import).await
}

#[tokio::test]
async fn python_x402_pays_for_a_tool_on_a_real_mcp_server() {
    let (m, server) = (Market::open().await, weather_server().await);
    let listing = json!({"name": "forecast", "kind": "tool", "upstream": server.url, "secretHeader": "X-Secret: s"});
    let listing = m.try_list(listing).await.ok();
    assert_eq!(listing["description"], "Tell the weather in a city.");
    m.buyer.link().await;
    let mut client = script("x402_mcp.py");
    client.env("URL", text(&listing["url"])).env("PRIVATE_KEY", m.buyer.secret.to_string());
    client.env("ASSET", text(&m.buyer.api.get("/v1/ledger/asset").await.ok()["asset"]));
    let result: Value = succeeds(&mut client).await.parse().unwrap();

    let (answer, id) = (&result["answer"], text(&result["receipt"]));
    assert_eq!(
        json!([answer["sky"], answer["call"], answer["meta"]]),
        json!(["sunny in Oslo", 1, []])
    );
    let seen = ["x-farebox-settlement", "x-farebox-payer", "x-secret"]
        .map(|name| &answer["headers"][name]);
    assert_eq!(json!(seen), json!([id, m.buyer.id, "s"]));
    assert_eq!(m.buyer.receipt(&id).await.ok()["resource"], "mcp://tool/forecast");
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_imported_tool_keeps_its_metadata_and_sells_with_schemas_that_recurse() {
    let (m, server) = (Market::open().await, weather_server().await);
    let listing = import(&m, &server.url, PRICE).await.ok()["listings"][2].take();
    assert_eq!(listing["outputSchema"]["additionalProperties"]["$ref"], "#/$defs/Tree");
    let leaf = json!({"branches": []});
    let tree = json!({"tree": {"branches": [{"branches": [leaf]}, leaf]}});
    let mut client = script("mcp_client.js");
    client
        .env("URL", text(&listing["url"]))
        .env("CALL", json!({"name": "prune", "arguments": tree}).to_string());
    let seen: Value = succeeds(&mut client).await.parse().unwrap();
    let tool =
        seen[0]["tools"].as_array().unwrap().iter().find(|it| it["name"] == "prune").unwrap();
    assert_eq!(
        json!([tool["title"], tool["annotations"]]),
        json!(["Prune a tree", {"destructiveHint": true}])
    );
    assert!(seen.as_array().unwrap().iter().all(|seen| seen["challenge"]["x402Version"] == 2));

    let result = m.buyer.buy_tool("prune", tree).await.ok();
    assert_eq!(result["kept"]["branches"].as_array().unwrap().len(), 1);
    assert!(jsonschema::is_valid(&tool["outputSchema"], &result));
    assert!(!jsonschema::is_valid(&tool["outputSchema"], &json!({"kept": {"branches": [7]}})));
    m.buyer
        .api
        .tool("prune", json!({"tree": {"branches": [{"branches": 7}]}}))
        .await
        .fails("invalid_request");
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_tool_on_a_plain_endpoint_follows_a_slash_redirect() {
    let (m, app) =
        (Market::open().await, Process::start(&mut script("starlette_app.py")).await.unwrap());
    m.list_tool("items", json!({"upstream": format!("{}/items", app.url)})).await;
    assert_eq!(
        m.buyer.buy_tool("items", json!({})).await.0["content"][0]["text"],
        "the goods for {}"
    );
    m.has_sold(1).await;
}

#[tokio::test]
async fn an_import_lists_each_usable_tool_once_and_an_error_costs_nothing() {
    let (m, server) = (Market::open().await, weather_server().await);
    let first = import(&m, &server.url, "0.50").await.ok();
    let again = import(&m, &server.url, PRICE).await.ok();
    let column = |import: &Value, name: &str| -> Value {
        import["listings"].as_array().unwrap().iter().map(|listing| listing[name].clone()).collect()
    };
    assert_eq!(column(&first, "id"), column(&again, "id"));
    assert_eq!(column(&again, "price"), json!([PRICE, PRICE, PRICE, PRICE]));
    assert_eq!(again["skipped"][0]["tool"], "ramble");
    let renamed = text(&column(&again, "tool")[1]);
    assert!(renamed.starts_with("describe_"), "{renamed}");
    assert_eq!(m.buyer.buy_tool(&renamed, json!({})).await.ok()["result"], "a station");

    let failed = m.buyer.buy_tool("forecast", json!({"city": "Atlantis"})).await.0;
    assert!(failed["isError"] == true && failed["_meta"]["x402/payment-response"].is_null());
    assert!(text(&failed["content"][0]["text"]).contains("no station there"));
    let served = m.buyer.buy_tool("forecast", json!({"city": "Oslo", "days": null})).await.ok();
    assert!(served["headers"].get("authorization").is_none());
    drop(server);
    m.buyer.buy_tool("forecast", json!({"city": "Oslo"})).await.fails("upstream_failed");
    m.has_sold(2).await;
}

#[tokio::test]
async fn a_payment_buys_one_call_of_one_tool() {
    let m = Market::open().await;
    let (buyer, listing) = (&m.buyer.api, m.list_tool("one", json!({})).await);
    m.list_tool("two", json!({})).await;
    let arguments = || json!({"a": 1, "b": 2});
    let payment = m.buyer.sign_for_tool("one", arguments()).await;
    buyer.tool_paying("two", arguments(), &payment).await.fails("invalid_payment_requirements");

    let results = join_all((0..50).map(|_| buyer.tool_paying("one", arguments(), &payment))).await;
    assert_eq!(results.iter().filter(|result| result.0["isError"] != true).count(), 1);
    m.leases_end().await;
    for tool in ["one", "two"] {
        let spent = buyer.tool_paying(tool, arguments(), &payment).await.fails("payment_spent");
        assert!(spent["settlement"] == payment.id() && spent.get("accepts").is_none());
    }
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    buyer.get(&format!("/r/{}", text(&listing["id"]))).await.fails(404, "not_found");
    assert_eq!((m.upstream.count(), m.upstream.last().body), (1, arguments().to_string().into()));
    m.has_sold(1).await;
}

#[tokio::test]
async fn wrong_arguments_are_refused_before_money_moves() {
    let m = Market::open().await;
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    m.list_tool("count", json!({"inputSchema": schema})).await;
    let payment = m.buyer.sign_for_tool("count", json!({"n": 1})).await;
    for wrong in [json!({}), json!({"n": "one"})] {
        m.buyer.api.tool("count", wrong.clone()).await.fails("invalid_request");
        m.buyer.api.tool_paying("count", wrong, &payment).await.fails("invalid_request");
    }
    assert_eq!(m.farebox.count("ledger", "settlements"), 0);
    m.buyer.api.tool_paying("count", json!({"n": 1}), &payment).await.paid();
}

#[tokio::test]
async fn an_identifier_fetches_a_result_again_whatever_the_order_of_the_arguments() {
    let m = Market::open().await;
    m.list_tool("one", json!({})).await;
    let payment = m.buyer.sign_for_tool("one", json!({})).await.edited(|payment| {
        payment["extensions"]["payment-identifier"]["info"]["id"] = "order_0123456789abcdef".into();
    });
    for arguments in [json!({"a": 1, "b": 2}), json!({"b": 2, "a": 1})] {
        let result = m.buyer.api.tool_paying("one", arguments, &payment).await;
        assert_eq!(
            (result.paid(), &result.0["content"][0]["text"]),
            (payment.id(), &json!("call 1"))
        );
    }
    m.buyer.api.tool_paying("one", json!({"a": 2}), &payment).await.fails("idempotency_key_reused");
    m.has_sold(1).await;
}

#[tokio::test]
async fn after_a_crash_a_paid_call_is_served_even_if_the_tool_is_deleted() {
    let mut m = Market::open().await;
    let id = text(&m.list_tool("one", json!({})).await["id"]);
    let payment = m.buyer.sign_for_tool("one", json!({})).await;
    m.upstream.hold();
    tokio::select! {
        _ = m.buyer.api.tool_paying("one", json!({}), &payment) => panic!("the upstream is held"),
        () = m.upstream.called(1) => m.farebox.kill().await,
    }
    m.upstream.release();
    m.farebox.restart().await;
    m.seller.api.delete(&format!("/v1/marketplace/listings/{id}")).await.ok();
    m.buyer.api.tool("one", json!({})).await.fails("not_found");
    assert_eq!(m.buyer.api.tool_paying("one", json!({}), &payment).await.paid(), payment.id());
    m.has_sold(1).await;
}

#[tokio::test]
async fn with_the_marketplace_or_the_rail_down_no_listed_tool_runs() {
    let mut m = Market::run("", Mode::Processes).await;
    m.list_tool("priced", json!({})).await;
    m.list_tool("free", json!({"price": "0"})).await;
    let payment = m.buyer.sign_for_tool("priced", json!({})).await;
    m.farebox.restart_with(|config| config + "[plane]\ndeadline_ms = 300").await;
    for app in ["marketplace", "x402"] {
        let pid = m.farebox.pids().await[app];
        signal(pid, Signal::STOP);
        m.buyer.api.tool("free", json!({})).await.fails("unavailable");
        m.buyer.api.tool("priced", json!({})).await.fails("unavailable");
        m.buyer.api.tool_paying("priced", json!({}), &payment).await.fails("unavailable");
        signal(pid, Signal::KILL);
    }
    assert_eq!(m.upstream.count(), 0);
}

#[tokio::test]
async fn a_name_never_passes_to_another_publisher_and_a_bad_tool_is_refused() {
    let m = Market::open().await;
    let id = text(&m.list_tool("taken", json!({})).await["id"]);
    m.seller.api.delete(&format!("/v1/marketplace/listings/{id}")).await.ok();
    let theirs = json!({"name": "taken", "kind": "tool", "price": "1", "upstream": "builtin:hello", "wallet": m.buyer.link().await});
    assert_ne!(m.buyer.api.post("/v1/marketplace/listings", theirs).await.ok()["tool"], "taken");
    assert_eq!(m.list_tool("taken", json!({})).await["tool"], "taken");

    for (fields, cause) in [
        (json!({"kind": "tool"}), "protocol `http`"),
        (json!({"kind": "tool", "upstream": ""}), "a tool needs one"),
        (json!({"kind": "tool", "inputSchema": {"type": "array"}}), "inputSchema"),
        (json!({"upstreamTool": "forecast"}), "only for"),
    ] {
        let message = m.try_list(fields).await.fails(400, "invalid_request");
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn a_tool_reaches_no_private_address_that_is_not_allowed() {
    let mut m = Market::open().await;
    m.farebox.restart_with(|config| config.replace("[\"127.0.0.1\"]", "[]")).await;
    for url in [m.upstream.url.clone(), m.upstream.url.replace("127.0.0.1", "localhost")] {
        assert!(import(&m, &url, PRICE).await.fails(400, "invalid_request").contains("private"));
        for protocol in ["mcp", "http"] {
            let fields = json!({"kind": "tool", "upstream": url, "protocol": protocol, "inputSchema": {"type": "object"}});
            let tool = text(&m.try_list(fields).await.ok()["tool"]);
            m.buyer.buy_tool(&tool, json!({})).await.fails("upstream_not_allowed");
        }
    }
    assert_eq!(m.upstream.count(), 0);
    m.has_sold(0).await;
}

#[tokio::test]
async fn a_buyer_who_hangs_up_before_the_tool_starts_is_not_charged() {
    let m = Market::watched("").await;
    m.list_tool("one", json!({})).await;
    let payment = m.buyer.sign_for_tool("one", json!({})).await;
    let ledger = m.farebox.stall("ledger");
    tokio::select! {
        _ = m.buyer.api.tool_paying("one", json!({}), &payment) => panic!("the ledger is held"),
        () = m.farebox.is_writing() => {}
    }
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    drop(ledger);
    until("the void", || m.farebox.count("ledger", "settlements WHERE payment = 'voided'") == 1)
        .await;
    assert_eq!(m.upstream.count(), 0);
}

#[tokio::test]
async fn an_upstream_that_echoes_its_secret_does_not_put_it_in_the_log() {
    let m = Market::open().await;
    for (header, value) in [("x-set-x-echo", "hunter2"), ("x-status", "403")] {
        let import = json!({"upstream": m.upstream.url.clone() + "/hunter2", "price": PRICE, "wallet": m.wallet, "secretHeader": format!("{header}: {value}")});
        m.seller.api.post("/v1/marketplace/imports", import).await.fails(400, "invalid_request");
    }
    assert!(!m.farebox.log().contains("hunter2") && !m.farebox.log().contains("call 1"));
}
