//! A buyer's balance, spend, budgets and keys.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    chart::Period,
    form::CREATE_KEY,
    layout::{Page, code, figures, money, older, plain, short, table, time},
    visit::{Visit, items, text},
};

pub async fn buying(visit: Visit) -> Result<Page, ApiError> {
    let read = tokio::try_join!(
        visit.call("get_ledger_balance", json!({})),
        Period::read(&visit, "payer"),
        visit.call("get_x402_budgets", json!({"cursor": visit.asked("budgets")})),
        visit.call("get_iam_keys", json!({"cursor": visit.asked("keys")})),
        visit.call("get_wallets", json!({})),
    );
    let new_key = html! {
        @if let Some(Ok(issued)) = &visit.outcome {
            p.banner.good role="status" { "Copy the new key now. It is not shown again." br; (code(&issued["apiKey"])) }
        }
    };
    let (balance, period, budgets, keys, wallets) = match read {
        Err(_) if matches!(visit.outcome, Some(Ok(_))) => return Ok(Page::new("Buying", new_key)),
        read => read?,
    };
    let total = &period.totals["total"];
    let body = html! {
        (new_key)
        (figures(&[
            ("Available", money(&balance["available"])),
            ("Reserved", money(balance.get("reserved").unwrap_or(&json!("0.00")))),
            (&format!("Spend, {} days", period.days.len()), money(&total["net"])),
            ("Payments", html! { a href="/console/receipts?role=payer" { (plain(&total["payments"])) } }),
        ]))
        (period.chart(&visit, "Spend"))
        (budget_section(&visit, &budgets, items(&keys["keys"]), items(&wallets["wallets"])))
        (key_section(&visit, &keys))
    };
    Ok(Page::new("Buying", body))
}

fn budget_section(visit: &Visit, budgets: &Value, keys: &[Value], wallets: &[Value]) -> Markup {
    let live = keys
        .iter()
        .filter(|key| key["revokedAt"].is_null())
        .map(|key| (text(&key["id"]), format!("Key: {}", text(&key["name"]))));
    let linked = wallets
        .iter()
        .filter(|wallet| wallet["linked"] == true)
        .map(|wallet| text(&wallet["address"]));
    let subjects: Vec<_> = live
        .chain(linked.map(|address| (address, format!("Address: {}", short(address)))))
        .collect();
    let row = |budget: &Value| {
        let subject = text(&budget["subject"]);
        let used = |spent: &str, limit: &str| html! { (money(&budget[spent])) @if budget[limit].is_string() { " of " (money(&budget[limit])) } };
        [
            html! { (subjects.iter().find(|(id, _)| *id == subject).map_or(subject, |(_, name)| name)) @if budget["autoPay"] == true { br; span.muted { "Pays with no signature" } } },
            money(&budget["perPayment"]),
            used("spentToday", "perDay"),
            used("spentThisMonth", "perMonth"),
            visit
                .form("delete_x402_budgets_by_subject", Some(("subject", subject)))
                .confirmed("Remove"),
        ]
    };
    let form = visit.form("post_x402_budgets", None);
    html! {
        section {
            h2 { "Budgets" }
            (table(["For", "Each payment", "Today", "This month", "Lift it"], items(&budgets["budgets"]), "Nothing limits your spend but your balance.", row))
            (older(visit, "budgets", budgets))
            (form.render("Set the budget", html! {
                (form.choice("subject", "For", subjects.clone()))
                (form.amount("perPayment", "Each payment, USD", "", false))
                (form.amount("perDay", "A day, USD", "", false))
                (form.amount("perMonth", "A month, USD", "", false))
                (form.choice("autoPay", "A key pays", [("", "With a signature".into()), ("true", "By itself".into())]))
            }))
        }
    }
}

fn key_section(visit: &Visit, keys: &Value) -> Markup {
    let row = |key: &Value| {
        let revoke = visit.form("delete_iam_keys_by_id", Some(("id", text(&key["id"]))));
        [
            html! { (text(&key["name"])) br; code.muted { (text(&key["id"])) } },
            html! { @if key["payOnly"] == true { "Pay and read" } @else { "Everything" } },
            time(&key["createdAt"]),
            html! { @if key["revokedAt"].is_null() { (revoke.confirmed("Revoke")) } @else { span.muted { "Revoked" } } },
        ]
    };
    let form = visit.form(CREATE_KEY, None);
    html! {
        section {
            h2 { "API keys" }
            (table(["Key", "Can do", "Created", "End it"], items(&keys["keys"]), "You have none.", row))
            (older(visit, "keys", keys))
            (form.render("Create the key", html! {
                (form.text("name", "Name", "agent", true))
                (form.choice("payOnly", "Can do", [("true", "Pay and read".into()), ("false", "Everything".into())]))
            }))
        }
    }
}
