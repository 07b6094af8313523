//! `farebox apply`.

use super::*;

fn listing(m: &Market, slug: &str, more: &str) -> String {
    let (wallet, upstream) = (&m.wallet, &m.upstream.url);
    format!(
        "[[listings]]\nslug = '{slug}'\nname = '{slug}'\nwallet = '{wallet}'\nupstream = '{upstream}'\n{more}\n"
    )
}

async fn prices(m: &Market) -> Value {
    let listed = m.seller.api.get("/v1/marketplace/listings").await.ok();
    let listed = listed["listings"].as_array().unwrap().iter();
    listed.map(|it| (text(&it["name"]), it["price"].clone())).collect()
}

#[tokio::test]
async fn a_file_is_planned_applied_once_and_pruned() {
    let m = Market::open().await;
    let run = async |file: &str, flags: &[&str]| {
        succeeds(apply(&m.farebox, &m.seller.api, file).args(flags).env("SECRET", "hush")).await
    };
    let secret = "secretHeader = 'X-Secret: ${SECRET}'";
    let both =
        listing(&m, "a", &format!("price = 0.10\n{secret}")) + &listing(&m, "b", "price = '$1'");
    assert!(run(&both, &["--dry-run"]).await.contains("Would create 2,"));
    assert_eq!(prices(&m).await, json!({"api": PRICE}));
    assert!(!run(&both, &[]).await.contains("hush"));
    assert!(run(&both, &[]).await.contains("Nothing to change"));
    m.buyer.buy(&format!("{}/r/a", m.buyer.api.base)).await.paid();
    assert_eq!(m.upstream.last().headers["x-secret"], "hush");

    let one = listing(&m, "a", "price = '0.20'");
    let plan = run(&one, &[]).await;
    assert!(plan.contains(r#"price: "0.10" -> "0.20""#) && plan.contains("secretHeader"), "{plan}");
    assert_eq!(prices(&m).await, json!({"api": PRICE, "a": "0.20", "b": "1.00"}));
    run(&one, &["--prune"]).await;
    assert_eq!(prices(&m).await, json!({"api": PRICE, "a": "0.20"}));
}

#[tokio::test]
async fn a_mistake_names_its_line_and_changes_nothing() {
    let m = Market::open().await;
    let wallet = m.buyer.link().await;
    let theirs = json!({"name": "theirs", "slug": "taken", "price": PRICE, "wallet": wallet});
    m.buyer.api.post("/v1/marketplace/listings", theirs).await.ok();
    for (slug, more, code, start) in [
        ("b", "price = '1,000'", 2, "line 12: price"),
        ("b", "price = 1\nprise = 1", 2, "line 13: "),
        ("b", "price = 1\nfreePaths = ['login']", 2, "line 13: freePaths"),
        ("b", "price = 1\nmaxBodyBytes = 4_000_000_000", 2, "line 13: maxBodyBytes"),
        ("b", "price = 1\nserviceUrl = 'https://a.example.com'", 2, "line 13: serviceUrl"),
        ("b", "", 2, "line 7: "),
        ("a", "price = 1", 2, "line 8: slug"),
        ("taken", "price = 1", 6, "line 8: slug"),
    ] {
        let file = listing(&m, "a", "price = 1") + &listing(&m, slug, more);
        let said = exits(code, &mut apply(&m.farebox, &m.seller.api, &file)).await;
        assert!(said.contains(&format!("listings.toml: {start}")), "{more}: {said}");
    }
    assert_eq!(prices(&m).await, json!({"api": PRICE}));
}
