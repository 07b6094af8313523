//! What real model providers send, and what buyers ask them for.

use super::*;

const ROLE: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n";
const TEXT: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\"Hi\"}}]}\n\n";
const STOP: &str =
    "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";

/// What the stock client makes of a stream, and how many calls its new account then owes for.
async fn with_openai(shop: &Shop, content: &str) -> (Value, usize) {
    let api = shop.signed_in(&new_signer()).await.api;
    let mut client = script("openai_stream.js");
    client.env("URL", format!("{}/ai", api.base)).env("API_KEY", api.key.as_ref().unwrap());
    let seen = succeeds(client.env("PROMPT", content)).await.parse().unwrap();
    (seen, api.get("/v1/metering/debts").await.ok()["debts"].as_array().unwrap().len())
}

#[tokio::test]
async fn reasoning_that_only_the_total_counts_is_billed_as_output() {
    let shop = Shop::open("", NO_NODE).await;
    for request in [prompt("40 10 thinks"), streamed("40 10 thinks")] {
        let agent = shop.signed_in(&new_signer()).await;
        assert_eq!(agent.api.post(MODEL, request).await.status, 200);
        // 40 at 0.14 and 610 at 0.28 for a million.
        agent.owes(&["pending 0.000176"]).await;
    }
}

#[tokio::test]
async fn fields_that_could_raise_the_cost_are_withheld_and_named_unless_the_listing_allows_them() {
    let shop = Shop::open("", NO_NODE).await;
    let function = json!({"type": "function", "function": {"name": "add"}});
    let request = json!({
        "messages": prompt("1 1")["messages"], "temperature": 0, "models": ["large"], "service_tier": "priority",
        "plugins": [{"id": "web"}], "web_search_options": {}, "tools": [function, {"type": "web_search"}],
    });
    for (allowed, withheld, tier) in [
        (
            json!([]),
            "models, service_tier, plugins, web_search_options, tools.web_search",
            Value::Null,
        ),
        (
            json!([" Service_Tier"]),
            "models, plugins, web_search_options, tools.web_search",
            json!("priority"),
        ),
    ] {
        shop.as_operator(Method::PATCH, &shop.listings[2], json!({"allowFields": allowed}))
            .await
            .ok();
        let answer = shop.signed_in(&new_signer()).await.api.post(MODEL, request.clone()).await;
        assert_eq!((answer.status, answer.header("x-farebox-withheld")), (200, Some(withheld)));
        let sent = shop.model.requests.lock().pop().unwrap();
        let sent =
            ["temperature", "models", "plugins", "web_search_options", "service_tier", "tools"]
                .map(|name| sent[name].clone());
        assert_eq!(json!(sent), json!([0, null, null, null, tier, [function]]));
    }
}

#[tokio::test]
async fn a_stream_that_fails_says_so_and_costs_nothing_unless_it_gave_text() {
    let shop = Shop::open("", NO_NODE).await;
    let error = "data: {\"error\":{\"message\":\"overloaded\"}}\n\n";
    for (stream, complaint, debts) in [
        (format!("{ROLE}{error}"), Some("overloaded"), 0),
        (format!(": wait\n\nevent: error\ndata: overloaded\n\n{TEXT}"), Some("overloaded"), 0),
        (format!("{ROLE}{TEXT}{error}data: [DONE]\n\n"), Some("overloaded"), 1),
        (ROLE.to_owned(), Some(""), 0),
        (format!("{ROLE}{TEXT}"), Some(""), 1),
        (format!("{ROLE}{TEXT}{STOP}"), None, 1),
    ] {
        let (seen, owed) = with_openai(&shop, &stream).await;
        assert_eq!(
            (seen["error"].is_string(), owed),
            (complaint.is_some(), debts),
            "{stream}: {seen}"
        );
        assert!(
            seen["error"].as_str().zip(complaint).is_none_or(|(said, words)| said.contains(words)),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn keep_alive_comments_reach_the_buyer_before_any_text() {
    let shop = Shop::open("", NO_NODE).await;
    let request = streamed(&format!(": PROCESSING\n\n|{TEXT}data: [DONE]\n\n"));
    let mut response =
        shop.buyer().api.request(Method::POST, MODEL).json(&request).send().await.unwrap();
    assert_eq!(response.headers()["x-accel-buffering"], "no");
    assert_eq!(response.chunk().await.unwrap().unwrap(), ": PROCESSING\n\n");
    shop.model.release.cancel();
    assert_eq!(response.text().await.unwrap(), format!("{TEXT}data: [DONE]\n\n"));
}

#[tokio::test]
async fn a_server_that_refuses_stream_options_is_asked_again_without_them() {
    let shop = Shop::open("", NO_NODE).await;
    let expected = json!({"text": "You said 1 1 strict", "error": null});
    assert_eq!(with_openai(&shop, "1 1 strict").await, (expected, 1));
}
