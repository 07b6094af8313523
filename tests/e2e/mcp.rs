//! The MCP endpoint and its free tools.

use crate::harness::*;

#[tokio::test]
async fn a_bare_curl_call_describes_an_operation_under_both_its_names() {
    let m = Market::open().await;
    for op in ["get_x402_settlement", "get_x402_settlements_by_id"] {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "describe", "arguments": {"op": op}}});
        let request =
            m.buyer.api.anonymous().request(Method::POST, "/v1/mcp").header("accept", "*/*");
        let described =
            request.json(&body).answer().await.ok()["result"]["structuredContent"].take();
        assert_eq!(described["path"], "/v1/x402/settlements/{id}");
        assert_eq!(described["inputSchema"]["required"], json!(["id"]));
        assert_eq!(described["outputSchema"]["properties"]["amount"]["type"], "string");
    }
    m.buyer.api.tool("describe", json!({"op": "nothing"})).await.fails("not_found");
    assert_eq!(
        m.buyer.api.rpc("tools/call", json!({"name": "nothing"})).await["error"]["code"],
        -32602
    );
}

#[tokio::test]
async fn the_official_typescript_clients_list_tools_and_call_describe() {
    let m = Market::open().await;
    let tool = m.list_tool("lookup", json!({"description": "Looks up."})).await;
    let seen: Value =
        succeeds(script("mcp_client.js").env("URL", text(&tool["url"]))).await.parse().unwrap();
    assert_eq!(seen.as_array().unwrap().len(), 3);
    for seen in seen.as_array().unwrap() {
        let listed = seen["tools"].as_array().unwrap().last().unwrap();
        assert_eq!(listed["description"], "Costs 0.01 USD a call. Looks up.");
        assert_eq!(listed["_meta"]["farebox/price"]["amount"], PRICE);
        assert_eq!(seen["described"]["op"], "get_x402_settlements_by_id");
        assert_eq!(seen["challenge"]["resource"]["url"], "mcp://tool/lookup");
    }
}

#[tokio::test]
async fn an_agent_reads_just_what_its_key_reads_over_http() {
    let m = Market::open().await;
    let (id, buyer) = (m.buyer.buy(&m.url).await.paid(), &m.buyer.api);
    m.has_sold(1).await;
    for (tool, arguments, path) in [
        ("get_x402_settlements_by_id", json!({"id": id}), format!("/v1/x402/settlements/{id}")),
        (
            "get_x402_settlements",
            json!({"limit": 1, "role": null}),
            "/v1/x402/settlements?limit=1".into(),
        ),
        ("get_ledger_balance", json!({}), "/v1/ledger/balance".into()),
        (
            "get_discovery_resources",
            json!({"query": "API"}),
            "/discovery/resources?query=API".into(),
        ),
    ] {
        assert_eq!(buyer.tool(tool, arguments).await.ok(), buyer.get(&path).await.ok());
    }
    let stranger = Org::create(&m.farebox.admin, "0").await.api;
    for other in [&stranger, &m.farebox.admin] {
        other.tool("get_x402_settlement", json!({"id": id})).await.fails("not_found");
    }
    buyer
        .tool("get_x402_settlement", json!({"id": "../../ledger/balance"}))
        .await
        .fails("not_found");
    buyer.tool("get_x402_settlement", json!({})).await.fails("invalid_request");
    buyer.tool("get_ledger_balance", json!({"org": m.seller.id})).await.fails("invalid_request");
    buyer.anonymous().tool("get_ledger_balance", json!({})).await.fails("unauthorized");
    buyer.with_key("wrong").post("/v1/mcp", json!({})).await.fails(401, "unauthorized");
    let write = m.farebox.admin.rpc("tools/call", json!({"name": "post_iam_keys"})).await;
    assert_eq!(write["error"]["code"], -32602);
}

#[tokio::test]
async fn tools_are_listed_in_pages_without_the_private_ones() {
    let m = Market::open().await;
    for n in 0..60 {
        m.list_tool(&format!("tool {n}"), json!({"private": n == 7})).await;
    }
    let first = m.buyer.api.rpc("tools/list", json!({})).await["result"].take();
    let second =
        m.buyer.api.rpc("tools/list", json!({"cursor": first["nextCursor"]})).await["result"]
            .take();
    assert!(second.get("nextCursor").is_none());
    let tools = [&first, &second].into_iter().flat_map(|page| page["tools"].as_array().unwrap());
    let names: Vec<_> =
        tools.map(|tool| text(&tool["name"])).filter(|name| name.starts_with("tool_")).collect();
    assert_eq!(names, (0..60).filter(|n| *n != 7).map(|n| format!("tool_{n}")).collect::<Vec<_>>());
    m.buyer.buy_tool("tool_7", json!({})).await.paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_body_that_is_not_one_clear_message_is_refused() {
    let m = Market::open().await;
    let send = |body: String| {
        m.buyer
            .api
            .request(Method::POST, "/v1/mcp")
            .header("content-type", "application/json")
            .body(body)
            .answer()
    };
    for body in ["{".into(), r#"{"id":1,"id":2}"#.into(), "[".repeat(99), "[]".into(), "{}".into()]
    {
        assert!((400..500).contains(&send(body).await.status));
    }
    assert_eq!(
        raw("POST", &format!("{}/v1/mcp", m.buyer.api.base), "Content-Length: 2000000\r\n").await,
        413
    );
    assert_eq!(m.buyer.api.get("/v1/mcp").await.status, 405);
}
