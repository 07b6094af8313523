//! `GET /discovery/resources`.

use crate::harness::*;

async fn names(m: &Market, query: &str) -> Vec<String> {
    let page = m.buyer.api.anonymous().get(&format!("/discovery/resources?{query}")).await.ok();
    page["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"])).collect()
}

#[tokio::test]
async fn a_found_resource_states_the_terms_that_pay_for_it_and_not_its_upstream() {
    let m = Market::open().await;
    let answer = m.buyer.api.get("/discovery/resources").await;
    let page = answer.ok();
    assert_eq!(page["pagination"], json!({"limit": 20, "offset": 0, "total": 1}));
    assert!(!answer.body.contains(&m.upstream.url));
    let item = &page["items"][0];
    let terms = json!({"x402Version": 2, "resource": {"url": item["resource"]}, "accepts": item["accepts"]});
    m.buyer.pay(&text(&item["resource"]), &Payment::new(&terms, &m.buyer.signer)).await.paid();
}

#[tokio::test]
async fn a_search_matches_every_word_in_any_case_and_pages() {
    let m = Market::open().await;
    m.list(json!({"name": "Météo", "description": "Rain in 100% of cities"})).await;
    m.list_tool("radar", json!({"description": "Rain maps"})).await;
    m.list(json!({"name": "own", "upstream": "", "serviceUrl": "https://own.example/api"})).await;
    m.list(json!({"name": "nowhere", "upstream": ""})).await;
    for (query, found) in [
        ("", &["api", "Météo", "radar", "own"][..]),
        ("query=RAIN", &["Météo", "radar"]),
        ("query=+rain+M%C3%89T%C3%89O", &["Météo"]),
        ("query=%25", &["Météo"]),
        ("query=rain&type=mcp", &["radar"]),
        ("type=http&limit=1&offset=1", &["Météo"]),
        ("offset=9", &[]),
    ] {
        assert_eq!(names(&m, query).await, found, "{query}");
    }
    for bad in ["limit=0", "limit=101", "offset=-1", "type=ftp"] {
        m.buyer.api.get(&format!("/discovery/resources?{bad}")).await.fails(400, "invalid_request");
    }
}

#[tokio::test]
async fn a_private_listing_is_hidden_and_still_priced_and_a_deleted_one_is_gone() {
    let m = Market::open().await;
    m.edit(json!({"private": true})).await.ok();
    assert!(names(&m, "").await.is_empty());
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(1).await;
    m.edit(json!({"private": false})).await.ok();
    assert_eq!(names(&m, "").await, ["api"]);
    m.seller.api.delete(&m.listing).await.ok();
    assert!(names(&m, "").await.is_empty());
}
