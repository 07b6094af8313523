//! The operator's page: any payment's timeline, what waits for a decision, and the apps' health.

use farebox_kit::{ApiError, identity};
use farebox_wire::networks;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::receipts::facts;
use crate::{
    layout::{Page, badge, code, money, older, plain, problem, short, table, time},
    visit::{Visit, items, text},
};

/// A section whose app is down says so, and the others are still shown.
pub async fn admin(visit: Visit) -> Result<Page, ApiError> {
    if !visit.caller.as_ref().is_some_and(|caller| caller.super_admin) {
        return Err(ApiError::forbidden(
            "this page is the operator's; sign in with the key in admin.key",
        ));
    }
    let look_up = async {
        Some(visit.call("get_x402_timelines", json!({"query": visit.asked("query")?})).await)
    };
    let (found, doubts, payouts) = tokio::join!(
        look_up,
        visit.call("get_x402_doubts", json!({"limit": 20, "cursor": visit.asked("doubts")})),
        visit.call(
            "get_ledger_payouts_waiting",
            json!({"limit": 20, "cursor": visit.asked("payouts")})
        ),
    );
    let health: Value = visit
        .headers
        .get(identity::APPS)
        .and_then(|apps| serde_json::from_slice(apps.as_bytes()).ok())
        .unwrap_or_default();
    let shown = |result: Result<Value, ApiError>, show: fn(&Visit, &Value) -> Markup| {
        result.map_or_else(|error| problem(&error), |value| show(&visit, &value))
    };
    let body = html! {
        section {
            h2 { "Look up a payment" }
            form {
                label.wide { span { "Settlement id or transaction hash" } input name="query" value=[visit.asked("query")] required; }
                button { "Look up" }
            }
            @if let Some(found) = found { (shown(found, timelines)) } @else { p.muted { "Each look is written to the audit trail." } }
        }
        section { h2 { "Payments that need a person" } (shown(doubts, doubt_queue)) }
        section { h2 { "Payouts waiting" } (shown(payouts, payout_queue)) }
        section {
            h2 { "Apps" }
            ul.apps {
                @for app in items(&health["apps"]) {
                    li { (text(&app["name"])) " " (badge(&app["health"])) @if app["restarts"] != 0 { span.muted { " restarts: " (app["restarts"]) } } }
                }
            }
        }
    };
    Ok(Page::new("Admin", body))
}

fn timelines(_: &Visit, found: &Value) -> Markup {
    html! {
        @if items(&found["timelines"]).is_empty() { p.muted { "No payment has this id or transaction." } }
        @for timeline in items(&found["timelines"]) {
            h3 { "A payment of " (money(&timeline["receipt"]["amount"])) }
            ol.timeline {
                @for event in items(&timeline["events"]) {
                    li { strong { (text(&event["event"])) } " " span.muted { (text(&event["at"]).replace('T', " ").replace('Z', " UTC")) } br; (text(&event["detail"])) }
                }
            }
            (facts(&timeline["receipt"]))
        }
    }
}

fn doubt_queue(visit: &Visit, doubts: &Value) -> Markup {
    let row = |doubt: &Value| {
        let id = text(&doubt["id"]);
        let form = visit.form("post_x402_doubts_by_id_resolution", Some(("id", id)));
        let fields = html! {
            (form.choice("outcome", "The money", [("settled", "Moved".into()), ("refused", "Never moved, and cannot".into())]))
            (form.text("txHash", "Transaction, if it moved", "0x…", false))
        };
        [
            html! { a href=(visit.link(&visit.path, "query", id)) { code { (short(id)) } } br; span.muted { (time(&doubt["createdAt"])) } },
            html! { (money(&doubt["amount"])) br; span.muted { (network(text(&doubt["network"]))) } },
            badge(&doubt["state"]),
            html! {
                @match text(&doubt["state"]) {
                    "in_doubt" => (form.render("Resolve", fields)),
                    "owed" => span.muted { "Its payee must refund it." },
                    "unsent" => span.muted { "Farebox is still collecting it." },
                    _ => span.muted { "It was served, and cannot be collected." },
                }
            },
        ]
    };
    html! { (table(["Payment", "Amount", "State", "What to do"], items(&doubts["doubts"]), "None is in doubt, unpaid or owed.", row)) (older(visit, "doubts", doubts)) }
}

fn network(id: &str) -> &str {
    networks::find(id).map_or(id, |known| known.name)
}

fn payout_queue(visit: &Visit, payouts: &Value) -> Markup {
    let row = |payout: &Value| {
        let form =
            visit.form("post_ledger_payouts_by_id_decision", Some(("id", text(&payout["id"]))));
        let fields = html! {
            (form.choice("outcome", "It is", [("paid", "Sent".into()), ("rejected", "Rejected".into())]))
            (form.text("note", "Reference or reason", "", true))
        };
        [
            html! { (code(&payout["org"])) br; span.muted { (time(&payout["createdAt"])) } },
            money(&payout["amount"]),
            plain(&payout["destination"]),
            form.render("Record", fields),
        ]
    };
    html! { (table(["Org", "Amount", "To", "Decision"], items(&payouts["payouts"]), "None is waiting.", row)) (older(visit, "payouts", payouts)) }
}
