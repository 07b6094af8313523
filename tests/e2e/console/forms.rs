//! What forms do when they are sent twice, sent late, or filled in wrongly.

use futures_util::future::join_all;

use super::*;

const EDIT: &str = "patch_marketplace_listings_by_id";

async fn count(api: &Api, path: &str) -> usize {
    api.get(path).await.ok().as_object().unwrap().values().next().unwrap().as_array().unwrap().len()
}

#[tokio::test]
async fn a_payout_or_a_refund_that_is_sent_again_after_back_is_made_once_unless_that_is_meant() {
    let m = Market::open().await;
    let (receipt, tab) = (format!("/receipts/{}", m.sale().await), Tab::of(&m.seller.api).await);
    for (page, operation, typed) in [
        ("/selling", "post_ledger_payouts", &[("amount", "0.002"), ("destination", "bank")][..]),
        (&receipt, "post_x402_settlements_by_id_refunds", &[("amount", "0.001")]),
    ] {
        tab.fill(page, operation, &[], typed).await.hides("Already sent");
        let repeat = tab.fill(page, operation, &[], typed).await;
        let again = repeat.shows("has not been done twice").form(&[("operation", operation)], &[]);
        tab.post(page, &again).await.hides("Already sent");
        tab.post(page, &again).await.shows("Already sent");
    }
    assert_eq!(
        m.seller.api.get("/v1/ledger/balance").await.ok(),
        json!({"available": "0.004", "pending": "0.00", "reserved": "0.004"})
    );
    tab.get("/selling").await.shows("Reserved$0.004");
}

#[tokio::test]
async fn a_double_click_makes_one_listing_and_a_reload_makes_no_second_key() {
    let m = Market::open().await;
    let tab = Tab::of(&m.seller.api).await;
    let typed = [("name", "Tides"), ("price", "0.02"), ("upstream", &m.upstream.url)];
    let form =
        tab.get("/listings").await.form(&[("operation", "post_marketplace_listings")], &typed);
    let answers =
        join_all([(); 8].map(|()| tab.request(Method::POST, "/listings").form(&form).answer()))
            .await;
    assert_eq!(answers.iter().filter(|answer| answer.status == 303).count(), 1);
    assert_eq!(count(&m.seller.api, "/v1/marketplace/listings").await, 2);

    let form =
        tab.get("/buying").await.form(&[("operation", "post_iam_keys")], &[("name", "agent")]);
    tab.post("/buying", &form).await.shows("fbx_");
    tab.post("/buying", &form).await.shows("Already sent").hides("fbx_");
    assert_eq!(count(&m.seller.api, "/v1/iam/keys").await, 2);
}

#[tokio::test]
async fn filling_in_one_limit_keeps_the_others_and_a_budgets_own_row_lifts_one() {
    let m = Market::open().await;
    let (agent, tab) = (m.buyer.auto_paying("0.01").await, Tab::of(&m.buyer.api).await);
    let budget = async || m.buyer.api.get("/v1/x402/budgets").await.ok()["budgets"][0].take();
    assert_eq!(agent.at(Method::GET, &m.url).answer().await.status, 200);
    tab.fill("/buying", "post_x402_budgets", &[("keepOthers", "true")], &[("perMonth", "20")])
        .await
        .shows("The budget is set");
    let set = budget().await;
    assert_eq!(
        json!([set["perDay"], set["perMonth"], set["autoPay"]]),
        json!(["0.01", "20.00", true])
    );
    agent.at(Method::GET, &m.url).answer().await.fails(402, "budget_exceeded");

    let own_row = [("keepOthers", "false")];
    let refused = tab.fill("/buying", "post_x402_budgets", &own_row, &[("perDay", "")]).await;
    assert_eq!(
        refused.beside("autoPay"),
        "Only for an API key, with both “Each payment” and “A day”."
    );
    tab.fill("/buying", "post_x402_budgets", &own_row, &[("perMonth", "")])
        .await
        .shows("The budget is set");
    assert_eq!(
        json!([budget().await["perMonth"], budget().await["perDay"]]),
        json!([null, "0.01"])
    );
}

#[tokio::test]
async fn revoking_the_key_in_use_or_the_last_one_warns_first() {
    let m = Market::open().await;
    let (tab, first) =
        (Tab::of(&m.seller.api).await, text(&m.seller.api.get("/v1/iam/me").await.ok()["keyId"]));
    let agent = text(&m.seller.api.post("/v1/iam/keys", json!({"payOnly": true})).await.ok()["id"]);
    let ask =
        async |id: &str| tab.fill("/buying", "delete_iam_keys_by_id", &[("id", id)], &[]).await;
    ask(&first).await.shows("You are signed in with this key").shows("you are locked out");
    ask(&agent).await.hides("signed in with this key").hides("locked out");
    m.seller.api.post("/v1/iam/keys", json!({})).await.ok();
    ask(&first).await.shows("You are signed in with this key").hides("locked out");
    m.seller.api.get("/v1/iam/me").await.ok();
    assert_eq!(
        tab.confirm("/buying", "delete_iam_keys_by_id", &[("id", &first)], &[]).await.status,
        303
    );
    tab.get("/sign-in").await.shows("The key is revoked");
}

#[tokio::test]
async fn a_form_that_outlives_its_sign_in_is_not_done_and_signing_in_leads_back() {
    let m = Market::open().await;
    let tab = Tab::of(&m.seller.api).await;
    let form = tab.get("/listings").await.form(&[("operation", EDIT)], &[("price", "5")]);
    m.farebox.sql("iam", "UPDATE sessions SET expires_ms = 0");
    let refused = tab.post("/listings", &form).await;
    assert_eq!(m.seller.api.get(&m.listing).await.ok()["price"], PRICE);
    assert!(
        refused
            .shows("Not done")
            .body
            .contains(r#"action="/console/sign-in?next=%2Fconsole%2Flistings""#)
    );
    let key = refused.form(&[("key", "")], &[("key", m.seller.api.key.as_ref().unwrap())]);
    tab.post("/sign-in?next=%2Fconsole%2Flistings", &key).await.shows("Your listings");
    tab.post("/sign-in?next=https://elsewhere.example/console", &key).await.shows("Payouts");
}

#[tokio::test]
async fn a_banner_is_shown_once_and_only_for_what_was_done() {
    let m = Market::open().await;
    let tab = Tab::of(&m.seller.api).await;
    let reprice = async |price| tab.fill("/listings", EDIT, &[], &[("price", price)]).await;
    assert_eq!(reprice(" ").await.hides("is changed").beside("price"), "Fill this in.");
    reprice(PRICE).await.shows("You have changed nothing").hides("is changed");
    reprice("0.02").await.shows("The listing is changed");
    tab.get("/listings").await.hides("is changed");
    tab.get("?done=post_ledger_payouts").await.hides("payout");
}

#[tokio::test]
async fn an_error_stands_beside_its_field_in_the_screens_own_words() {
    let m = Market::open().await;
    let (tab, listing) = (Tab::of(&m.seller.api).await, format!("/listings/{}", m.listing_id()));
    let (budget, terms) = (("keepOthers", "true"), ("part", "terms"));
    for (page, mark, field, typed, problem) in [
        ("/buying", budget, "perPayment", "", "Give at least one."),
        ("/buying", budget, "perDay", "1,5", "comma"),
        ("/selling", ("operation", "post_ledger_payouts"), "amount", "", "Fill this in."),
        ("/listings", ("operation", "post_wallets"), "address", "0x12", "40"),
        (&listing, terms, "maxBodyBytes", "1 day", "Write a whole number"),
        (&listing, terms, "pathPrices", "/a = lots", "amount"),
        (&listing, terms, "methodPrices", "POST", "Write each line like POST = 0.05."),
        (&listing, terms, "inputSchema", "{", "not valid JSON"),
        (&listing, terms, "secretHeader", "secret", "Write it as “Name: value”."),
    ] {
        let refused = tab.post(page, &tab.get(page).await.form(&[mark], &[(field, typed)])).await;
        assert!(
            refused.shows("Not done").beside(field).contains(problem),
            "{}",
            refused.beside(field)
        );
        if field.contains(char::is_uppercase) {
            refused.hides(field).hides(&field[1..]);
        }
    }
    let refused = tab
        .fill("/selling", "post_ledger_payouts", &[], &[("amount", "9"), ("destination", "bank")])
        .await;
    assert!(
        refused.beside("amount").contains("does not cover")
            && refused.body.contains(r#"value="bank""#)
    );
}

#[tokio::test]
async fn a_listing_is_edited_in_full_and_only_what_was_changed_is_sent() {
    let m = Market::open().await;
    let (tab, page) = (Tab::of(&m.seller.api).await, format!("/listings/{}", m.listing_id()));
    let typed = [
        ("secretHeader", "X-Key: hunter2"),
        ("private", "true"),
        ("pathPrices", "/a/* = 0.05\r\n\r\nPOST /b 0.07"),
        ("freePaths", "/free"),
        ("tags", "tides, sea"),
        ("rails", "ledger"),
        ("maxBodyBytes", "6000"),
        ("splits", &format!("{} = 30", m.buyer.id)),
        ("inputSchema", r#"{"type": "object"}"#),
    ];
    let form = tab.get(&page).await.form(&[("part", "terms")], &typed);
    // Someone else's edit of another field stays.
    m.edit(json!({"price": "0.03"})).await.ok();
    let saved = tab.post(&page, &form).await;
    assert!(!saved.shows("Buyer Co, 30").shows("x-key is sent").body.contains("hunter2"));
    let listing = m.seller.api.get(&m.listing).await.ok();
    assert_eq!(
        json!([
            listing["price"],
            listing["private"],
            listing["pathPrices"],
            listing["rails"],
            listing["maxBodyBytes"]
        ]),
        json!(["0.03", true, {"/a/*": "0.05", "POST /b": "0.07"}, ["eip155:36963"], 6000])
    );
    tab.fill(&page, EDIT, &[("part", "terms")], &[]).await.shows("You have changed nothing");
    tab.fill(
        &page,
        EDIT,
        &[("part", "terms")],
        &[("tags", ""), ("splits", " "), ("maxBodyBytes", "")],
    )
    .await;
    m.buyer.buy(&m.url).await.paid();
    assert_eq!(m.upstream.last().headers["x-key"], "hunter2");
    tab.fill(&page, EDIT, &[("part", "secret")], &[]).await.hides("x-key");
    let listing = m.seller.api.get(&m.listing).await.ok();
    assert!(
        ["tags", "splits", "maxBodyBytes", "secretHeaderName"]
            .iter()
            .all(|name| listing[name].is_null()),
        "{listing}"
    );
}
