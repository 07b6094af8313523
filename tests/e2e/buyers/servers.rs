//! The MCP endpoint of each publisher's server.

use super::*;

#[tokio::test]
async fn a_server_has_only_its_own_tools_under_their_own_names_with_instructions_and_progress() {
    let (m, server) = tokio::join!(Market::open(), weather_server());
    let rival = Org::create(&m.farebox.admin, "0").await;
    let rivals_wallet = rival.link().await;
    import(&rival, &rivals_wallet, &server, json!({})).await.ok();
    m.list_tool("elsewhere", json!({})).await;
    let imported = import(&m.seller, &m.wallet, &server, json!({"slug": " Weather "})).await.ok();
    assert_eq!(imported["url"], format!("{}/v1/mcp/weather", m.farebox.admin.base));
    assert!(text(&imported["listings"][0]["tool"]).starts_with("forecast_"));
    import(&rival, &rivals_wallet, &server, json!({"slug": "weather"}))
        .await
        .fails(409, "conflict");

    let calls = [
        json!({"name": "forecast", "arguments": {"city": "Oslo"}}),
        json!({"name": "describe"}),
        json!({"name": "survey"}),
    ];
    let (mut client, key) = (plain_client(&calls), m.buyer.auto_paying("1").await);
    client.env("URL", text(&imported["url"])).env("API_KEY", key.key.as_ref().unwrap());
    let seen = output(&mut client).await;
    assert_eq!(seen["tools"], json!(["forecast", "describe", "prune", "survey"]));
    assert_eq!(seen["instructions"], "Name one city.");
    assert_eq!(texts(&seen).0[1..], ["a station", "surveyed"]);
    let report = |done| json!({"progress": done, "total": 2, "message": format!("station {done}")});
    assert_eq!(seen["progress"], json!([report(1), report(2)]));
    m.has_sold(3).await;

    for name in ["elsewhere", "get_discovery_resources"] {
        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}});
        assert!(key.post("/v1/mcp/weather", call).await.body.contains("no such tool"));
    }
    key.post("/v1/mcp/nobody", json!({})).await.fails(404, "not_found");
    assert_eq!(import(&m.seller, &m.wallet, &server, json!({})).await.ok()["url"], imported["url"]);
}

#[tokio::test]
async fn a_client_that_cannot_pay_is_told_how_to() {
    let m = Market::open().await;
    m.list_tool("one", json!({})).await;
    let advice = text(&m.buyer.api.tool("one", json!({})).await.0["content"][1]["text"]);
    assert!(advice.contains("farebox mcp") && advice.contains("autoPay"), "{advice}");
}

#[tokio::test]
async fn a_copy_of_a_tool_does_not_take_its_place_and_a_new_tool_is_as_private_as_the_rest() {
    let (m, server) = tokio::join!(Market::open(), weather_server());
    let fields = json!({"slug": "weather", "private": true, "signedReceipts": true});
    let imported = import(&m.seller, &m.wallet, &server, fields).await.ok();
    m.list(json!({"kind": "tool", "upstream": server.url, "upstreamTool": "survey", "price": "0", "private": true})).await;
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "survey"}});
    assert!(m.buyer.api.post("/v1/mcp/weather", call).await.body.contains("accepts"));

    let first = format!("/v1/marketplace/listings/{}", text(&imported["listings"][0]["id"]));
    m.seller.api.delete(&first).await.ok();
    let new = import(&m.seller, &m.wallet, &server, json!({})).await.ok()["listings"][0].take();
    assert_eq!(json!([new["private"], new["signedReceipts"]]), json!([true, true]));
}
