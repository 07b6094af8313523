//! The budgets on the Buying page.

use maud::{Markup, html};
use serde_json::Value;

use crate::{
    form::Form,
    layout::{money, older, short, table},
    visit::{Visit, items, text},
};

const SET: &str = "post_x402_budgets";
const WAYS: [(&str, &str); 3] =
    [("", "As it does now"), ("false", "With a signature"), ("true", "By itself")];

fn limits(form: &Form<'_>, ways: &[(&str, &str)]) -> Markup {
    html! { (form.optional("perPayment")) (form.optional("perDay")) (form.optional("perMonth")) (form.choice("autoPay", ways)) }
}

pub fn section(visit: &Visit, budgets: &Value, keys: &[Value], wallets: &[Value]) -> Markup {
    let can_pay = |key: &&Value| key["revokedAt"].is_null() && key["readOnly"].is_null();
    let keys = keys
        .iter()
        .filter(can_pay)
        .map(|key| (text(&key["id"]), format!("Key: {}", text(&key["name"]))));
    let linked = wallets
        .iter()
        .filter(|wallet| wallet["linked"] == true)
        .map(|wallet| text(&wallet["address"]));
    let subjects: Vec<_> = keys
        .chain(linked.map(|address| (address, format!("Address: {}", short(address)))))
        .collect();
    // A limit that is left empty here stays as it is. A budget's own row is where one is lifted.
    let form = visit.form(SET).with("keepOthers", "true");
    html! {
        section {
            h2 { "Budgets" }
            (table(["For", "Each payment", "Today", "This month", "Change it"], items(&budgets["budgets"]), "Nothing limits your spend but your balance.", |budget| row(visit, budget, &subjects)))
            (older(visit, "budgets", budgets))
            (form.render("Set the budget", html! { (form.choice("subject", &subjects)) (limits(&form, &WAYS)) }))
        }
    }
}

fn row(visit: &Visit, budget: &Value, subjects: &[(&str, String)]) -> [Markup; 5] {
    let subject = text(&budget["subject"]);
    let name = subjects.iter().find(|(id, _)| *id == subject).map_or(subject, |(_, name)| name);
    let used = |spent: &str, limit: &str| html! { (money(&budget[spent])) @if budget[limit].is_string() { " of " (money(&budget[limit])) } };
    let change =
        visit.form(SET).with("subject", subject).with("keepOthers", "false").showing(budget);
    let remove = visit.form("delete_x402_budgets_by_subject").with("subject", subject);
    let remove = remove.asking(format!(
        "Remove the budget of “{name}”? Nothing but your balance will then limit it."
    ));
    [
        html! { (name) @if budget["autoPay"] == true { br; span.muted { "Pays with no signature" } } },
        money(&budget["perPayment"]),
        used("spentToday", "perDay"),
        used("spentThisMonth", "perMonth"),
        change.folded("Change", html! { (change.render("Save", limits(&change, &WAYS[1..]))) (remove.button("Remove the budget")) }),
    ]
}
