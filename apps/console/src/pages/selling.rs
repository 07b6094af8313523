//! A publisher's revenue and payouts.

use farebox_kit::ApiError;
use maud::html;
use serde_json::json;

use crate::{
    chart::{Period, sums},
    layout::{Page, badge, figures, money, older, plain, table, time},
    visit::{Visit, items, text},
};

pub async fn selling(visit: Visit) -> Result<Page, ApiError> {
    let (balance, period, payouts) = tokio::try_join!(
        visit.call("get_ledger_balance", json!({})),
        Period::read(&visit, "payee"),
        visit.call("get_ledger_payouts", json!({"limit": 10, "cursor": visit.asked("payouts")})),
    )?;
    let (total, listings) = (&period.totals["total"], items(&period.totals["listings"]));
    let (names, form) =
        (visit.names(listings, "of").await?, visit.form("post_ledger_payouts", None));
    let body = html! {
        (figures(&[
            ("Available", money(&balance["available"])),
            ("Pending", money(&balance["pending"])),
            (&format!("Revenue, {} days", period.days.len()), money(&total["net"])),
            ("Payments", plain(&total["payments"])),
        ]))
        (period.chart(&visit, "Revenue"))
        section {
            h2 { "By listing" }
            (sums("Listing", listings, |row| html! {
                a href={ "/console/receipts?role=payee&listing=" (text(&row["of"])) } { (names.of(&row["of"])) }
            }))
            p.muted { "Revenue is before any fee and splits, and includes payments on chains, which go straight to your wallet." }
        }
        section {
            h2 { "Payouts" }
            (table(["Requested", "Amount", "To", "Status", "Note"], items(&payouts["payouts"]), "You have asked for none.", |payout| {
                [time(&payout["createdAt"]), money(&payout["amount"]), plain(&payout["destination"]), badge(&payout["status"]), plain(&payout["note"])]
            }))
            (older(&visit, "payouts", &payouts))
            (form.render("Request a payout", html! {
                (form.reference())
                (form.amount("amount", "Amount, USD", "", true))
                (form.text("destination", "Send it to", "An address and its network, or a bank account", true))
            }))
        }
    };
    Ok(Page::new("Selling", body))
}
