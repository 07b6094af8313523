//! An org's receipts, filtered and added up.

use farebox_kit::ApiError;
use maud::html;
use serde_json::{Value, json};

use super::filtered;
use crate::{
    layout::{Page, badge, figures, money, older, plain, short, table, time},
    names::column,
    visit::{Visit, items, text},
};

const LIST: &str = "get_x402_settlements";
const FILTERS: [&str; 5] = ["role", "from", "to", "listing", "status"];

pub async fn receipts(mut visit: Visit) -> Result<Page, ApiError> {
    visit.query.retain(|name, _| FILTERS.contains(&name.as_str()) || name == "cursor");
    // An org that has bought nothing has come for its sales.
    if visit.query.is_empty()
        && items(&visit.call(LIST, json!({"limit": 1})).await?["settlements"]).is_empty()
    {
        visit.query.insert("role".into(), "payee".into());
    }
    let (found, refused) = filtered(visit.call(LIST, json!(visit.query)).await)?;
    let mut filters = visit.query.clone();
    filters.remove("cursor");
    let (totals, _) = filtered(visit.call("get_x402_totals", json!(filters)).await)?;
    let (rows, total, is_payee) =
        (&found["settlements"], &totals["total"], visit.asked("role") == Some("payee"));
    let choices = listing_ids(&visit, is_payee).await?;
    let other = if is_payee { "payer" } else { "payeeOrg" };
    let (names, orgs) = tokio::try_join!(
        visit.listing_names([column(rows, "listing"), choices.iter().collect()].concat()),
        visit.org_names(column(rows, other)),
    )?;
    let mut options: Vec<_> = choices.iter().map(|id| (text(id), names.of(id))).collect();
    options.sort_by_key(|(id, name)| (name.to_lowercase(), *id));
    options.dedup();
    options.insert(0, ("", "Any".into()));
    let form = visit.filter(refused.as_ref());
    let row = |receipt: &Value| {
        [
            html! { a href={ "/console/receipts/" (text(&receipt["id"])) } { code { (short(text(&receipt["id"]))) } } },
            time(&receipt["createdAt"]),
            html! { (names.of(&receipt["listing"])) },
            html! { @if receipt[other].is_string() { (orgs.of(&receipt[other])) } @else { code { (short(text(&receipt["from"]))) } } },
            money(&receipt["amount"]),
            badge(&receipt["status"]),
        ]
    };
    let body = html! {
        (form.render("Filter", html! {
            (form.optional("role")) (form.optional("from")) (form.optional("to")) (form.optional("status")) (form.choice("listing", &options))
        }))
        @if refused.is_none() {
            (figures(&[
                ("Payments that stand", plain(&total["payments"])),
                ("Gross", money(&total["gross"])),
                ("Refunded", money(&total["refunded"])),
                ("After refunds", money(&total["net"])),
            ]))
            section {
                div.heading { h2 { "Payments" } a href=(visit.link("/console/receipts.csv", "cursor", "")) { "Download as CSV" } }
                (table(["Receipt", "When", "Listing", if is_payee { "Buyer" } else { "Seller" }, "Amount", "Status"], items(rows), "No receipt matches.", row))
                (older(&visit, "cursor", &found))
            }
        }
    };
    Ok(Page::new("Receipts", body).refusing(refused.as_ref()))
}

/// The listings to choose from: a seller's largest, those of the latest receipts, and the chosen one.
async fn listing_ids(visit: &Visit, is_payee: bool) -> Result<Vec<Value>, ApiError> {
    let role = if is_payee { "payee" } else { "payer" };
    let (totals, latest) = tokio::try_join!(
        visit.call("get_x402_totals", json!({"role": role})),
        visit.call(LIST, json!({"role": role, "limit": 200})),
    )?;
    let known =
        [column(&totals["listings"], "of"), column(&latest["settlements"], "listing")].concat();
    let chosen = visit.asked("listing").filter(|id| !id.contains(char::is_control));
    Ok(known.into_iter().cloned().chain(chosen.map(Value::from)).collect())
}
