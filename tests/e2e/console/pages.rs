//! What the pages show.

use super::*;

#[tokio::test]
async fn a_listing_that_cannot_be_bought_says_why() {
    let mut m = Market::open().await;
    let tab = Tab::of(&m.seller.api).await;
    tab.get("/listings").await.shows("On sale");
    tab.confirm("/listings", "delete_wallets_by_id", &[], &[])
        .await
        .shows("Its wallet has been deleted")
        .hides("On sale");

    m.farebox.restart_with(|config| config.replace("[\"127.0.0.1\"]", "[]")).await;
    tab.fill("/listings", "post_wallets", &[], &[("address", &new_signer().address().to_string())])
        .await;
    for upstream in ["http://127.0.0.1:3000", "http://localhost:3000"] {
        let typed = [("name", "Local"), ("price", "1"), ("upstream", upstream)];
        let created = tab.fill("/listings", "post_marketplace_listings", &[], &typed).await;
        created
            .shows("Cannot be bought")
            .shows("is a private address")
            .shows("gateway.allow_upstreams")
            .hides("On sale");
    }
}

#[tokio::test]
async fn receipts_are_filtered_by_a_choice_of_listings_and_added_up_and_a_bad_period_is_explained()
{
    let m = Market::open().await;
    let tides = m.try_list(json!({"name": "Tides", "price": "0.20"})).await.ok();
    for _ in 0..2 {
        m.buyer.buy(&text(&tides["url"])).await.paid();
    }
    m.sale().await;
    m.seller.api.delete(&format!("/v1/marketplace/listings/{}", text(&tides["id"]))).await.ok();
    for (org, role, other) in [(&m.seller, "payee", "Buyer Co"), (&m.buyer, "payer", "Seller Co")] {
        let (tab, id) = (Tab::of(&org.api).await, text(&tides["id"]));
        let all = tab.get("/receipts").await;
        assert!(
            all.shows("Gross$0.41")
                .shows(other)
                .body
                .contains(&format!(r#"<option value="{id}">Tides (deleted)<"#))
        );
        tab.get(&format!("/receipts?role={role}&listing={id}"))
            .await
            .shows("that stand2")
            .shows("Gross$0.40")
            .hides("$0.01");
        for page in ["receipts", "statement"] {
            let refused = tab.get(&format!("/{page}?from=2026-02-01&to=2026-01-01")).await;
            assert_eq!(
                (refused.status, refused.beside("to").as_str()),
                (400, "Must be after “From”.")
            );
        }
    }
}

#[tokio::test]
async fn the_catalogue_ignores_accents_and_punctuation_and_gives_a_count_and_each_publisher() {
    let mut m = Market::open().await;
    m.list(json!({"name": "Météo", "description": "Wind and tides"})).await;
    // As an earlier release stored it, and its migration leaves it.
    m.farebox.kill().await;
    m.farebox.sql(
        "marketplace",
        "UPDATE listings SET words = 'météo', facets = NULL WHERE words LIKE 'meteo%'",
    );
    m.farebox.restart().await;
    until("the words", || m.farebox.count("marketplace", "listings WHERE facets IS NULL") == 0)
        .await;
    let tab = Tab::new(&m.buyer.api);
    for query in ["meteo", "tides,", "M%C3%89T%C3%89O+wind."] {
        tab.get(&format!("?query={query}"))
            .await
            .shows("1 listing")
            .shows("Météo")
            .shows("From Seller Co");
    }
    tab.get("").await.shows("2 listings");
    assert_eq!(m.buyer.api.anonymous().get("/").await.header("location"), Some("/console"));
}

#[tokio::test]
async fn the_references_index_has_receipts_and_the_console_links_to_it() {
    let m = Market::open().await;
    let reference = m.buyer.api.get(&Tab::new(&m.buyer.api).get("").await.link("API")).await.body;
    assert!(words(reference.split("</nav>").next().unwrap()).contains("List your receipts"));
}

#[tokio::test]
async fn a_colleague_with_a_read_only_key_sees_everything_and_is_offered_no_change() {
    let m = Market::open().await;
    let receipt = format!("/receipts/{}", m.sale().await);
    let made = Tab::of(&m.seller.api)
        .await
        .fill("/buying", "post_iam_keys", &[], &[("name", "books"), ("can", "read")])
        .await;
    let tab =
        Tab::of(&m.seller.api.with_key(&snippets(&made.body.replace("<p ", "<p><p "))[0].1)).await;
    for page in
        PAGES.into_iter().chain([receipt.as_str(), &format!("/listings/{}", m.listing_id())])
    {
        let answer = tab.get(page).await;
        assert!(answer.status == 200 && !answer.body.contains(r#"name="operation""#), "{page}");
    }
    tab.get("/statement").await.shows("Sale").shows("Closing balance$0.01");
}
