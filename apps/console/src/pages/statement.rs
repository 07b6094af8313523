//! Every movement of a balance, between an opening and a closing figure.

use farebox_kit::{
    ApiError,
    clock::{date, month_of},
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::filtered;
use crate::{
    layout::{Page, figures, money, short, table, time},
    visit::{Visit, items, text},
};

const MONTHS: usize = 4;

/// Each kind of row in words, and whether its reference is a receipt that this org can open.
const KINDS: [(&str, &str, bool); 15] = [
    ("deposit", "Deposit", false),
    ("top_up", "Top-up", false),
    ("purchase", "Purchase", true),
    ("void", "Purchase given back", true),
    ("sale", "Sale", true),
    ("fee", "Fee", false),
    ("split", "Share of a sale", false),
    ("refund", "Refund", false),
    ("refund_undone", "Refund undone", false),
    ("payout", "Payout", false),
    ("payout_rejected", "Payout rejected", false),
    ("token", "Set aside for a token", false),
    ("token_released", "Token released", false),
    ("maximum", "Set aside for a maximum", false),
    ("maximum_released", "Maximum released", false),
];

/// It shows this month, unless it is asked for another period. The operator can name any `org`.
pub async fn statement(mut visit: Visit) -> Result<Page, ApiError> {
    visit.query.retain(|name, _| ["from", "to", "cursor", "org"].contains(&name.as_str()));
    let this_month = month_of(visit.context.clock.wall_ms());
    if visit.asked("from").or(visit.asked("to")).is_none() {
        visit.query.insert("from".into(), date(this_month.start));
    }
    let org = visit.asked("org").filter(|_| visit.is_operator()).unwrap_or_default();
    let asked = json!({"from": visit.asked("from"), "to": visit.asked("to"), "cursor": visit.asked("cursor"), "limit": 100});
    let (found, refused) = filtered(visit.for_org(org).call("get_ledger_statement", asked).await)?;
    let (form, title) = match org {
        "" => (visit.filter(refused.as_ref()), "Statement".into()),
        _ => {
            let name = visit.org_names(vec![&json!(org)]).await?.of(&json!(org));
            (visit.filter(refused.as_ref()).with("org", org), format!("Statement of {name}"))
        }
    };
    let months = std::iter::successors(Some(this_month), |month| Some(month_of(month.start - 1)))
        .take(MONTHS);
    let of_org = if org.is_empty() { String::new() } else { format!("&org={org}") };
    let body = html! {
        (form.render("Show", html! { (form.optional("from")) (form.optional("to")) }))
        nav.periods aria-label="Months" {
            @for month in months {
                a href={ "/console/statement?from=" (date(month.start)) "&to=" (date(month.end - 1)) (of_org) } { (&date(month.start)[..7]) }
            }
        }
        @if refused.is_none() {
            (figures(&[("Opening balance", money(&found["opening"])), ("Closing balance", money(&found["closing"]))]))
            section {
                div.heading { h2 { "Movements" } a href=(visit.link("/console/statement/rows.csv", "cursor", "")) { "Download as CSV" } }
                (table(["When", "What", "Reference", "Amount", "Balance"], items(&found["entries"]), "Nothing moved in this period.", |entry| row(entry, org.is_empty())))
                @if let Some(next) = found["next"].as_str() { p { a href=(visit.link(&visit.path, "cursor", next)) { "Later →" } } }
                p.muted { "This follows the available balance. A payment on a chain goes from wallet to wallet, and is only in the receipts." }
            }
        }
    };
    Ok(Page::new(title, body).refusing(refused.as_ref()))
}

fn row(entry: &Value, is_own: bool) -> [Markup; 5] {
    let (kind, reference) = (text(&entry["kind"]), text(&entry["ref"]));
    let (_, what, has_receipt) =
        KINDS.into_iter().find(|known| known.0 == kind).unwrap_or((kind, kind, false));
    let shown = html! { code { @if reference.starts_with("x402_") { (short(reference)) } @else { (reference) } } };
    [
        time(&entry["at"]),
        html! { (what) },
        html! { @if has_receipt && is_own { a href={ "/console/receipts/" (reference) } { (shown) } } @else { (shown) } },
        money(&entry["amount"]),
        money(&entry["balance"]),
    ]
}
