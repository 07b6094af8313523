//! `farebox mcp`, between a client with no payment code and a server that charges.

use super::*;

/// What a plain client sees of `calls` through `farebox mcp`. The budget is kept in the market's folder.
async fn through(m: &Market, url: &str, flags: &str, calls: &[Value]) -> Value {
    output(&mut relayed(m, url, flags, calls)).await
}

fn relayed(m: &Market, url: &str, flags: &str, calls: &[Value]) -> Command {
    let mut env = json!({"FAREBOX_URL": m.farebox.admin.base, "HOME": m.farebox.folder.path(), "NO_PROXY": "127.0.0.1"});
    match &m.buyer.api.key {
        Some(key) => env["FAREBOX_API_KEY"] = key.as_str().into(),
        None => env["FAREBOX_PRIVATE_KEY"] = m.buyer.secret.to_string().into(),
    }
    let args: Vec<_> = ["mcp", url].into_iter().chain(flags.split(' ')).collect();
    let command = json!({"command": env!("CARGO_BIN_EXE_farebox"), "args": args, "env": env});
    let mut client = plain_client(calls);
    client.env("COMMAND", command.to_string());
    client
}

#[tokio::test]
async fn of_100_calls_at_once_a_budget_for_10_pays_10_and_holds_after_a_restart() {
    let m = Market::open().await;
    let url = text(&m.list_tool("one", json!({})).await["url"]);
    let (calls, flags) = (vec![json!({"name": "one"}); 50], "--max 0.05 --budget 0.10");
    // Two clients share the budget, as two windows of one app do.
    let (a, b) = tokio::join!(through(&m, &url, flags, &calls), through(&m, &url, flags, &calls));
    assert_eq!((texts(&a).0.len() + texts(&b).0.len(), m.upstream.count()), (10, 10));

    let (served, refused) = texts(&through(&m, &url, flags, &calls[..1]).await);
    assert!(served.is_empty() && refused[0].contains("0.10 of the budget of 0.10 USD is spent"));
    assert!(refused[0].contains("raise --budget"), "{refused:?}");
    let raised = through(&m, &url, "--max 0.05 --budget 0.11", &calls[..2]).await;
    assert_eq!(texts(&raised).0, ["call 11"]);
    m.has_sold(11).await;
}

#[tokio::test]
async fn a_call_that_is_too_dear_or_fails_spends_no_budget_and_progress_gets_through() {
    let (mut m, server) = tokio::join!(Market::open(), weather_server());
    let url = text(&import(&m.seller, &m.wallet, &server, json!({})).await.ok()["url"]);
    let owner = m.buyer.api.clone();
    // A key that could pay by itself does not get round --max.
    m.buyer.api = m.buyer.auto_paying("1").await;
    let survey = [json!({"name": "survey"})];
    let dear = through(&m, &url, "--max 0.009 --budget 0.01", &survey).await;
    assert!(texts(&dear).1[0].contains("over --max 0.009"), "{dear}");

    let fails = [json!({"name": "forecast", "arguments": {"city": "Atlantis"}})];
    assert!(
        texts(&through(&m, &url, "--max 1 --budget 0.01", &fails).await).1[0]
            .contains("no station")
    );
    let seen = through(&m, &url, "--max 1 --budget 0.01", &survey).await;
    assert_eq!(texts(&seen).0, ["surveyed"]);
    assert_eq!(
        json!([seen["instructions"], seen["progress"][1]["message"]]),
        json!(["Name one city.", "station 2"])
    );
    m.buyer.api = owner;
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_price_on_the_request_counts_against_the_budget_even_if_the_tool_fails() {
    let (m, server) = tokio::join!(Market::open(), weather_server());
    // The gateway sells each POST, so the handshake costs two cents.
    let upstream = server.url.trim_end_matches("/mcp");
    let url =
        m.list(json!({"upstream": upstream, "methodPrices": {"GET": "0", "DELETE": "0"}})).await
            + "/mcp/";
    let fails = vec![json!({"name": "forecast", "arguments": {"city": "Atlantis"}}); 3];
    let mut client = relayed(&m, &url, "--max 0.01 --budget 0.04", &fails);
    let (_, errors) = texts(&output(client.env("UNLISTED", "1")).await);
    assert_eq!(errors.iter().filter(|why| why.contains("no station")).count(), 2, "{errors:?}");
    m.has_sold(4).await;
}

#[tokio::test]
async fn a_call_with_an_idempotency_key_is_charged_once_however_often_it_is_made() {
    let m = Market::open().await;
    let url = text(&m.list_tool("one", json!({})).await["url"]);
    let call = [json!({"name": "one", "_meta": {"farebox/idempotency-key": "order-0000000001"}})];
    for _ in 0..2 {
        assert_eq!(texts(&through(&m, &url, "--max 1 --budget 1", &call).await).0, ["call 1"]);
    }
    m.has_sold(1).await;
}

#[tokio::test]
async fn it_pays_servers_that_are_not_ours_in_usdc() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let mut seller = script("others/mcp_seller.js");
    seller
        .arg(format!("{}/facilitator", m.farebox.admin.base))
        .arg(m.seller.signer.address().to_string());
    let seller = Process::start(&mut seller).await.unwrap();
    for (sales, path) in [(1, "/agents"), (2, "/gated")] {
        let (url, calls) =
            (format!("{}{path}", seller.url), vec![json!({"name": "greet", "arguments": {}}); 2]);
        let (served, refused) = texts(&through(&m, &url, "--max 0.01 --budget 0.01", &calls).await);
        assert!(served == ["hello"] && refused[0].contains("--budget"), "{path}: {refused:?}");
        anvil.has_sold(&m, sales).await;
    }
}

#[tokio::test]
async fn it_relays_a_server_that_has_sessions_and_charges_nothing() {
    let (mut m, server) = tokio::join!(Market::open(), weather_server());
    m.buyer.api = m.buyer.api.anonymous();
    let calls = [json!({"name": "forecast", "arguments": {"city": "Oslo"}})];
    // The client cannot compile one of this server's own schemas, so it lists none.
    let mut client = relayed(&m, &server.url, "--max 0 --budget 0 -H X-Mine:1", &calls);
    let seen = output(client.env("UNLISTED", "1")).await;
    assert_eq!(seen["results"][0]["structuredContent"]["headers"]["x-mine"], "1", "{seen}");
}

/// Someone else's server, which asks a cent for a call with `status`, and gives the paid ones these `answers`.
/// It returns what a plain client saw, and each paid call's payment header and body.
async fn paid_calls(status: u16, answers: Vec<Option<Value>>) -> (Value, Vec<(String, String)>) {
    let mut m = Market::open().await;
    m.buyer.api = m.buyer.api.anonymous();
    let terms = json!({
        "scheme": "exact", "network": SEPOLIA, "amount": "10000", "maxTimeoutSeconds": 60,
        "asset": "0x036CbD53842c5426634e7929541eC2318f3dCF7e", "extra": {"name": "USDC", "version": "2"},
        "payTo": m.seller.signer.address().to_string(),
    });
    let challenge =
        json!({"x402Version": 2, "resource": {"url": "mcp://tool/a"}, "accepts": [terms]});
    let (server, mut answers) =
        (Relay::to(&format!("{}/v1", m.buyer.api.base)).await, answers.into_iter());
    let mut challenge = Some(challenge);
    server.rule(move |method, call| {
        let say = |result| {
            Reaction::Say(
                200,
                json!({"jsonrpc": "2.0", "id": call["id"], "result": result}).to_string(),
            )
        };
        if method != "tools/call" {
            return Reaction::Pass;
        }
        match challenge.take() {
            Some(terms) if status == 402 => Reaction::Say(402, terms.to_string()),
            Some(terms) => say(json!({"isError": true, "content": [], "structuredContent": terms})),
            None => answers.next().flatten().map_or(Reaction::Drop, say),
        }
    });
    let url = format!("{}/mcp", server.url);
    let seen = through(&m, &url, "--max 0.01 --budget 0.01", &[json!({"name": "a"})]).await;
    let calls = server.calls.lock();
    let paid = calls.iter().filter(|(method, ..)| method == "tools/call").skip(1);
    let paid = paid.map(|(_, headers, body)| {
        (format!("{:?}", headers.get("payment-signature")), body.clone())
    });
    (seen, paid.collect())
}

#[tokio::test]
async fn after_a_lost_answer_the_same_payment_is_sent_with_the_same_body() {
    let served = json!({"content": [{"type": "text", "text": "served"}]});
    let (seen, paid) = paid_calls(402, vec![None, Some(served)]).await;
    assert_eq!(texts(&seen).0, ["served"]);
    assert!(paid.len() == 2 && paid[0] == paid[1] && paid[0].0 != "None", "{paid:?}");
}

#[tokio::test]
async fn a_tools_own_advice_to_retry_reaches_the_agent_and_resends_nothing() {
    let busy = json!({"isError": true, "content": [{"type": "text", "text": "busy"}], "structuredContent": {"retryAfterSeconds": 1}});
    let (seen, paid) = paid_calls(200, vec![Some(busy)]).await;
    assert_eq!((texts(&seen).1, paid.len()), (vec!["busy".into()], 1));
}
