//! What waits for the operator's decision. Each is chosen, and then confirmed.

use farebox_kit::ApiError;
use farebox_wire::networks::name_of;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    layout::{badge, money, older, plain, short, table, time},
    names::column,
    visit::{Visit, items, text},
};

pub async fn doubts(visit: &Visit) -> Result<Markup, ApiError> {
    let doubts = visit
        .call("get_x402_doubts", json!({"limit": 20, "cursor": visit.asked("doubts")}))
        .await?;
    let names = visit.listing_names(column(&doubts["doubts"], "listing")).await?;
    let row = |doubt: &Value| {
        let id = text(&doubt["id"]);
        [
            html! {
                a href=(visit.link(&visit.path, "query", id)) { code { (short(id)) } } br;
                (names.of(&doubt["listing"])) br; span.muted { (time(&doubt["createdAt"])) }
            },
            html! { (money(&doubt["amount"])) br; span.muted { (name_of(text(&doubt["network"]))) } },
            badge(&doubt["state"]),
            decide_doubt(visit, doubt),
        ]
    };
    Ok(html! {
        (table(["Payment", "Amount", "State", "What to do"], items(&doubts["doubts"]), "None is in doubt, unpaid or owed.", row))
        (older(visit, "doubts", &doubts))
    })
}

fn decide_doubt(visit: &Visit, doubt: &Value) -> Markup {
    let (id, amount) = (text(&doubt["id"]), text(&doubt["amount"]));
    let form = visit.form("post_x402_doubts_by_id_resolution").with("id", id);
    let close = |advice: &str| {
        let form = visit
            .form("post_x402_doubts_by_id_resolution")
            .with("id", id)
            .with("outcome", "closed");
        let form = form.asking(format!(
            "Take this payment of ${amount} off the queue for good? That moves no money."
        ));
        html! { p.muted { (advice) } (form.render("Close it", form.required("note"))) }
    };
    match text(&doubt["state"]) {
        "in_doubt" => {
            let form = form.asking(format!(
                "Record this about the payment of ${amount}? It cannot be changed."
            ));
            let outcomes =
                [("settled", "The money moved"), ("refused", "It never moved, and has expired")];
            form.render("Resolve", html! { (form.decision(&outcomes)) (form.optional("txHash")) })
        }
        "owed" => close("Its seller must refund it. If that was done another way, say how."),
        "unsent" => html! { span.muted { "Farebox is still collecting it." } },
        _ => close("It was served, and cannot be collected."),
    }
}

pub async fn payouts(visit: &Visit) -> Result<Markup, ApiError> {
    let payouts = visit
        .call("get_ledger_payouts_waiting", json!({"limit": 20, "cursor": visit.asked("payouts")}))
        .await?;
    let names = visit.org_names(column(&payouts["payouts"], "org")).await?;
    let row = |payout: &Value| {
        let name = names.of(&payout["org"]);
        let question = format!(
            "Record this about the payout of ${} to {name}, at {}? It cannot be changed.",
            text(&payout["amount"]),
            text(&payout["destination"])
        );
        let form = visit
            .form("post_ledger_payouts_by_id_decision")
            .with("id", text(&payout["id"]))
            .asking(question);
        let outcomes = [("paid", "I have sent it"), ("rejected", "Reject it")];
        [
            html! { a href={ "/console/admin/orgs/" (text(&payout["org"])) } { (name) } br; span.muted { (time(&payout["createdAt"])) } },
            money(&payout["amount"]),
            plain(&payout["destination"]),
            form.render("Record", html! { (form.decision(&outcomes)) (form.required("note")) }),
        ]
    };
    Ok(html! {
        (table(["Org", "Amount", "To", "What to do"], items(&payouts["payouts"]), "None is waiting.", row))
        (older(visit, "payouts", &payouts))
    })
}
