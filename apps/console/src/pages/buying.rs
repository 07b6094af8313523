//! A buyer's balance, spend, top-ups, budgets and keys.

use farebox_kit::{ApiError, ids};
use farebox_wire::Usd;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{budgets, keys};
use crate::{
    chart::Period,
    layout::{Page, balance_figures, figures, money, plain},
    visit::{Visit, items, text},
};

pub async fn buying(visit: Visit) -> Result<Page, ApiError> {
    let (balance, period, budgets, keys, wallets, metered) = tokio::try_join!(
        visit.call("get_ledger_balance", json!({})),
        Period::read(&visit, "payer"),
        visit.call("get_x402_budgets", json!({"cursor": visit.asked("budgets")})),
        visit.call("get_iam_keys", json!({"limit": 500, "cursor": visit.asked("keys")})),
        visit.call("get_wallets", json!({})),
        visit.call("get_metering_prices", json!({})),
    )?;
    let top_ups: Vec<_> =
        items(&metered["prices"]).iter().filter(|listing| listing["kind"] == "topup").collect();
    let chosen = top_ups
        .iter()
        .find(|listing| visit.asked("with").is_some_and(|name| listing["name"] == name));
    let refused = match chosen.map(|listing| top_up_url(&visit, listing)) {
        Some(Ok(url)) => return Ok(Page::leaving("Topping up", &url)),
        other => other.and_then(Result::err),
    };
    let (total, [available, _, reserved]) = (&period.totals["total"], balance_figures(&balance));
    let body = html! {
        (figures(&[
            available,
            reserved,
            (&format!("Spend, {} days", period.days.len()), money(&total["net"])),
            ("Payments", html! { a href="/console/receipts?role=payer" { (plain(&total["payments"])) } }),
        ]))
        (top_up_section(&visit, &top_ups, refused.as_ref()))
        (period.chart(&visit, "Spend"))
        (budgets::section(&visit, &budgets, items(&keys["keys"]), items(&wallets["wallets"])))
        (keys::section(&visit, &keys))
    };
    Ok(Page::new("Buying", body).refusing(refused.as_ref()))
}

/// The top-up's own 402 page takes the payment.
fn top_up_url(visit: &Visit, listing: &Value) -> Result<String, ApiError> {
    let amount = visit.asked("amount").unwrap_or_default().parse::<Usd>();
    let amount = amount.map_err(|error| ApiError::invalid(format!("amount: {error}")))?;
    amount
        .card_cents()
        .ok_or_else(|| ApiError::invalid("amount: must be whole cents, from 0.50 to 999999.99"))?;
    let org = visit.caller.as_ref().map_or("", |caller| &caller.org);
    Ok(format!("{}?amount={amount}&org={org}&nonce={}", text(&listing["url"]), ids::new_id("top")))
}

fn top_up_section(visit: &Visit, top_ups: &[&Value], refused: Option<&ApiError>) -> Markup {
    let form = visit.filter(refused);
    let options: Vec<_> =
        top_ups.iter().map(|listing| (text(&listing["name"]), text(&listing["name"]))).collect();
    html! {
        section {
            h2 { "Top up" }
            @if top_ups.is_empty() {
                p.muted { "The operator takes no top-ups here. Ask them for a deposit, and give them your org's id, "
                    code { (visit.caller.as_ref().map_or("", |caller| &caller.org)) } "." }
            } @else {
                (form.render("Top up", html! { (form.required("amount")) (form.choice("with", &options)) }))
            }
        }
    }
}
