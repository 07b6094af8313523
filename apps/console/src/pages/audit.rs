//! The two audit trails: that of orgs, and that of money and listings.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    layout::{Page, money, older, plain, short, table, time},
    names::column,
    visit::{Visit, items, text},
};

pub async fn audit(visit: Visit) -> Result<Page, ApiError> {
    let (money, orgs) = tokio::try_join!(of_money(&visit), of_orgs(&visit, None))?;
    Ok(Page::new(
        "Audit",
        html! { section { h2 { "Money and listings" } (money) } section { h2 { "Orgs" } (orgs) } },
    ))
}

/// A record's type in words: `ledger.payout.paid` is "payout paid".
fn what(record: &Value) -> Markup {
    let (_, words) = text(&record["type"]).split_once('.').unwrap_or_default();
    html! { (words.replace(['.', '_'], " ")) }
}

/// Who made a record: an org, one of the operator's keys, or else the id of another's key.
async fn actors(
    visit: &Visit,
    records: &Value,
) -> Result<impl Fn(&Value) -> String + use<>, ApiError> {
    let (orgs, keys) = tokio::try_join!(
        visit.org_names(column(records, "actor")),
        visit.call("get_iam_keys", json!({"limit": 500}))
    )?;
    Ok(move |record: &Value| {
        match items(&keys["keys"]).iter().find(|key| key["id"] == record["actor"]) {
            Some(key) => format!("Key: {}", text(&key["name"])),
            None => orgs.of(&record["actor"]),
        }
    })
}

async fn of_money(visit: &Visit) -> Result<Markup, ApiError> {
    let page = visit
        .call(
            "get_ledger_audit",
            json!({"sales": false, "limit": 25, "cursor": visit.asked("money")}),
        )
        .await?;
    let records = &page["records"];
    let (actor, orgs, listings) = tokio::try_join!(
        actors(visit, records),
        visit.org_names(column(records, "beneficiary")),
        visit.listing_names(column(records, "ref"))
    )?;
    let row = |record: &Value| {
        let about = listings.of(&record["ref"]);
        [
            time(&record["createdAt"]),
            html! { (what(record)) @if record["amount"] != "0.00" { ", " (money(&record["amount"])) } },
            html! { (actor(record)) },
            html! { (orgs.of(&record["beneficiary"])) },
            html! { @if about.starts_with("x402_") { code { (short(&about)) } } @else { (about) } br; span.muted { (plain(&record["detail"])) } },
        ]
    };
    Ok(
        html! { (table(["When", "What", "By", "Org", "About"], items(records), "Nothing is on record.", row)) (older(visit, "money", &page)) },
    )
}

pub async fn of_orgs(visit: &Visit, org: Option<&str>) -> Result<Markup, ApiError> {
    let page = visit
        .call("get_iam_audit", json!({"org": org, "limit": 25, "cursor": visit.asked("acts")}))
        .await?;
    let records = &page["records"];
    let (actor, orgs) =
        tokio::try_join!(actors(visit, records), visit.org_names(column(records, "org")))?;
    let row = |record: &Value| {
        let by =
            if record["type"] == "iam.org.signed_up" { "Itself".into() } else { actor(record) };
        [
            time(&record["createdAt"]),
            what(record),
            html! { (by) },
            html! { (orgs.of(&record["org"])) },
            plain(&record["detail"]),
        ]
    };
    Ok(
        html! { (table(["When", "What", "By", "Org", "About"], items(records), "Nothing is on record.", row)) (older(visit, "acts", &page)) },
    )
}
