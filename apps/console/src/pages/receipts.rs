//! Statements, and one receipt with its refunds.

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Redirect, Response},
};
use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    form::select,
    layout::{Page, badge, code, money, older, plain, short, table, time},
    session,
    visit::{Visit, items, text},
};

const LIST: &str = "get_x402_settlements";
const FILTERS: [&str; 5] = ["role", "from", "to", "listing", "status"];
const STATUSES: [&str; 5] = ["settled", "partly_refunded", "refunded", "voided", "owed"];

pub async fn receipts(mut visit: Visit) -> Result<Page, ApiError> {
    visit.query.retain(|name, _| FILTERS.contains(&name.as_str()) || name == "cursor");
    let mut found = visit.call(LIST, json!(visit.query)).await?;
    // An org that has bought nothing has come for its sales.
    if visit.query.is_empty() && items(&found["settlements"]).is_empty() {
        visit.query.insert("role".into(), "payee".into());
        found = visit.call(LIST, json!(visit.query)).await?;
    }
    let rows = items(&found["settlements"]);
    let (names, asked) =
        (visit.names(rows, "listing").await?, |name| visit.asked(name).unwrap_or_default());
    let statuses = [("", "Any".into())]
        .into_iter()
        .chain(STATUSES.map(|status| (status, status.replace('_', " "))));
    let body = html! {
        form {
            (select("role", "Side", asked("role"), [("payer", "What I paid".into()), ("payee", "What I was paid".into())]))
            label { span { "From" } input type="date" name="from" value=(asked("from")); }
            label { span { "To" } input type="date" name="to" value=(asked("to")); }
            (select("status", "Status", asked("status"), statuses))
            label.amount { span { "Listing id" } input name="listing" value=(asked("listing")) placeholder="lst_…"; }
            button { "Filter" }
        }
        section {
            div.heading { h2 { "Statement" } a href=(visit.link("/console/statement.csv", "cursor", "")) { "Download as CSV" } }
            (table(["Receipt", "When", "Listing", "Amount", "Status"], rows, "No receipt matches.", |receipt| [
                html! { a href={ "/console/receipts/" (text(&receipt["id"])) } { code { (short(text(&receipt["id"]))) } } },
                time(&receipt["createdAt"]),
                html! { (names.of(&receipt["listing"])) },
                money(&receipt["amount"]),
                badge(&receipt["status"]),
            ]))
            (older(&visit, "cursor", &found))
        }
    };
    Ok(Page::new("Receipts", body))
}

pub async fn statement(visit: Visit) -> Result<Response, ApiError> {
    if visit.caller.is_none() {
        return Ok(Redirect::to(session::SIGN_IN).into_response());
    }
    let target = visit.link("/v1/x402/settlements.csv", "cursor", "");
    visit
        .context
        .operations
        .send(visit.spec(LIST)?, visit.caller.clone(), &target, Request::new(Body::empty()))
        .await
}

pub async fn receipt(visit: Visit) -> Result<Page, ApiError> {
    let receipt =
        visit.call("get_x402_settlement", json!({"id": visit.path.rsplit('/').next()})).await?;
    let names = visit.names(std::slice::from_ref(&receipt), "listing").await?;
    let is_payee = visit.caller.as_ref().is_some_and(|caller| receipt["payeeOrg"] == caller.org);
    let form =
        visit.form("post_x402_settlements_by_id_refunds", Some(("id", text(&receipt["id"]))));
    let body = html! {
        section {
            div.heading { h2 { (names.of(&receipt["listing"])) } strong { (money(&receipt["amount"])) } }
            (facts(&receipt))
        }
        section {
            h2 { "Refunds" }
            (table(["When", "Amount", "Status", "Ref"], items(&receipt["refunds"]), "There are none.", |refund| {
                [time(&refund["createdAt"]), money(&refund["amount"]), badge(&refund["status"]), code(refund.get("txHash").unwrap_or(&refund["ref"]))]
            }))
            @if is_payee && !["refunded", "voided"].contains(&text(&receipt["status"])) {
                @let on_chain = receipt["settledVia"] == "facilitator";
                @if on_chain { p.muted { "This was paid on a chain. Send the USDC back from the paid address yourself, and record it here." } }
                (form.render("Refund", html! {
                    (form.reference())
                    (form.amount("amount", "Amount, USD", "", true))
                    @if on_chain { (form.text("txHash", "Your transaction", "0x…", true)) }
                }))
            }
        }
    };
    Ok(Page::new("Receipt", body))
}

pub fn facts(receipt: &Value) -> Markup {
    let coded = [
        ("Id", "id"),
        ("Resource", "resource"),
        ("Payer", "payer"),
        ("Signed by", "from"),
        ("Payee", "payeeOrg"),
        ("Paid to", "payee"),
        ("Transaction", "txHash"),
    ];
    html! {
        dl.facts {
            dt { "Status" } dd { (badge(&receipt["status"])) " " (badge(&receipt["delivery"])) }
            dt { "When" } dd { (time(&receipt["createdAt"])) }
            dt { "Rail" } dd { (plain(&receipt["settledVia"])) ", " (plain(&receipt["network"])) }
            @for (label, field) in coded { @if receipt[field].is_string() { dt { (label) } dd { (code(&receipt[field])) } } }
            @for share in items(&receipt["shares"]) {
                dt { @if share["kind"] == "fee" { "Fee" } @else { "Split" } } dd { (money(&share["amount"])) " to " (code(&share["org"])) }
            }
            @if receipt["refunded"].is_string() { dt { "Refunded" } dd { (money(&receipt["refunded"])) } }
        }
    }
}
