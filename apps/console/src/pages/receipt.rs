//! One receipt, with its refunds.

use farebox_kit::ApiError;
use farebox_wire::networks::name_of;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    layout::{Page, badge, code, money, table, time},
    names::column,
    visit::{Visit, items, text},
};

pub async fn receipt(visit: Visit) -> Result<Page, ApiError> {
    let receipt = visit.call("get_x402_settlement", json!({"id": visit.id()})).await?;
    let is_payee = visit.caller.as_ref().is_some_and(|caller| receipt["payeeOrg"] == caller.org);
    let refund = |refund: &Value| {
        [
            time(&refund["createdAt"]),
            money(&refund["amount"]),
            badge(&refund["status"]),
            code(refund.get("txHash").unwrap_or(&refund["ref"])),
        ]
    };
    let body = html! {
        section { (facts(&visit, &receipt).await?) }
        section {
            h2 { "Refunds" }
            (table(["When", "Amount", "Status", "Reference"], items(&receipt["refunds"]), "There are none.", refund))
            @if is_payee { (refund_form(&visit, &receipt)) }
        }
    };
    Ok(Page::new("Receipt", body))
}

pub fn refund_form(visit: &Visit, receipt: &Value) -> Markup {
    let form = visit.form("post_x402_settlements_by_id_refunds").with("id", text(&receipt["id"]));
    let is_on_chain = receipt["settledVia"] == "facilitator";
    html! {
        @if !["refunded", "voided", "unpaid"].contains(&text(&receipt["status"])) {
            @if is_on_chain { p.muted { "This was paid on a chain. Send the USDC back from the paid address, and record it here." } }
            (form.render("Refund", html! { (form.reference()) (form.required("amount")) @if is_on_chain { (form.required("txHash")) } }))
        }
    }
}

pub async fn facts(visit: &Visit, receipt: &Value) -> Result<Markup, ApiError> {
    let parties =
        [vec![&receipt["payer"], &receipt["payeeOrg"]], column(&receipt["shares"], "org")].concat();
    let (listings, orgs) =
        tokio::try_join!(visit.listing_names(vec![&receipt["listing"]]), visit.org_names(parties))?;
    let org = |id: &Value| match visit.is_operator() {
        true => html! { a href={ "/console/admin/orgs/" (text(id)) } { (orgs.of(id)) } },
        false => html! { (orgs.of(id)) },
    };
    let coded = [
        ("Id", "id"),
        ("Resource", "resource"),
        ("Signed by", "from"),
        ("Paid to", "payee"),
        ("Transaction", "txHash"),
    ];
    Ok(html! {
        dl.facts {
            dt { "For" } dd { strong { (listings.of(&receipt["listing"])) } }
            dt { "Amount" } dd { (money(&receipt["amount"])) }
            dt { "Status" } dd { (badge(&receipt["status"])) " " (badge(&receipt["delivery"])) }
            dt { "When" } dd { (time(&receipt["createdAt"])) }
            dt { "Paid on" } dd { (name_of(text(&receipt["network"]))) }
            @if receipt["payer"].is_string() { dt { "Buyer" } dd { (org(&receipt["payer"])) } }
            dt { "Seller" } dd { (org(&receipt["payeeOrg"])) }
            @for share in items(&receipt["shares"]) {
                dt { @if share["kind"] == "fee" { "Fee" } @else { "Split" } } dd { (money(&share["amount"])) " to " (org(&share["org"])) }
            }
            @if receipt["refunded"].is_string() { dt { "Refunded" } dd { (money(&receipt["refunded"])) } }
            @for (label, field) in coded { @if receipt[field].is_string() { dt { (label) } dd { (code(&receipt[field])) } } }
        }
    })
}
