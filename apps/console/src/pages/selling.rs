//! A publisher's revenue and payouts.

use farebox_kit::ApiError;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    chart::{Period, sums},
    layout::{Page, badge, balance_figures, figures, money, older, plain, table, time},
    names::column,
    visit::{Visit, items, text},
};

pub async fn selling(visit: Visit) -> Result<Page, ApiError> {
    let (balance, period, payouts, sales) = tokio::try_join!(
        visit.call("get_ledger_balance", json!({})),
        Period::read(&visit, "payee"),
        visit.call("get_ledger_payouts", json!({"limit": 10, "cursor": visit.asked("payouts")})),
        visit.call("get_x402_settlements", json!({"role": "payee", "limit": 1})),
    )?;
    let (total, listings) = (&period.totals["total"], &period.totals["listings"]);
    let names = visit.listing_names(column(listings, "of")).await?;
    let first_steps = match items(&sales["settlements"]) {
        [] => first_steps(&visit).await?,
        _ => html! {},
    };
    let revenue = format!("Revenue, {} days", period.days.len());
    let sold = [(revenue.as_str(), money(&total["net"])), ("Payments", plain(&total["payments"]))];
    let body = html! {
        (figures(&[&balance_figures(&balance)[..], &sold].concat()))
        (first_steps)
        (period.chart(&visit, "Revenue"))
        section {
            h2 { "By listing" }
            (sums("Listing", items(listings), |row| html! {
                a href={ "/console/receipts?role=payee&listing=" (text(&row["of"])) } { (names.of(&row["of"])) }
            }))
            p.muted {
                "Revenue is before any fee and splits, and includes payments on chains, which go straight to your wallet. "
                "Your " a href="/console/statement" { "statement" } " shows what reached your balance."
            }
        }
        (payout_section(&visit, &payouts))
    };
    Ok(Page::new("Selling", body))
}

/// The way to a first sale, for an org that has had none.
async fn first_steps(visit: &Visit) -> Result<Markup, ApiError> {
    let (wallets, listings) = tokio::try_join!(
        visit.call("get_wallets", json!({"limit": 1})),
        visit.call("get_marketplace_listings", json!({"limit": 1})),
    )?;
    let (has_wallet, listing) =
        (!items(&wallets["wallets"]).is_empty(), items(&listings["listings"]).first());
    let done = |is_done: bool| html! { @if is_done { " " span.badge.good { "done" } } };
    Ok(html! {
        section {
            h2 { "Make your first sale" }
            ol.steps {
                li { a href="/console/listings#wallets" { "Add a wallet" } ", which is the address that you are paid at." (done(has_wallet)) }
                li { a href="/console/listings#new" { "List an API, a page or a tool" } ", with its price." (done(listing.is_some())) }
                li {
                    @match listing {
                        Some(listing) if listing["kind"] == "route" => { a href=(text(&listing["url"])) { "Open it as a buyer would" } ", and pay." }
                        _ => { "Find it in the " a href="/console" { "catalogue" } ", and pay for it as a buyer would." }
                    }
                }
            }
        }
    })
}

fn payout_section(visit: &Visit, payouts: &Value) -> Markup {
    let form = visit.form("post_ledger_payouts");
    let row = |payout: &Value| {
        [
            time(&payout["createdAt"]),
            money(&payout["amount"]),
            plain(&payout["destination"]),
            badge(&payout["status"]),
            plain(&payout["note"]),
        ]
    };
    html! {
        section {
            h2 { "Payouts" }
            (table(["Requested", "Amount", "To", "Status", "Note"], items(&payouts["payouts"]), "You have asked for none.", row))
            (older(visit, "payouts", payouts))
            (form.render("Request a payout", html! { (form.reference()) (form.required("amount")) (form.required("destination")) }))
        }
    }
}
