//! The operator's page: the marketplace's money, any payment's timeline, what waits for a decision,
//! and the apps' health.

use farebox_kit::{
    ApiError,
    clock::{date, month_of},
    identity,
};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::{filtered, queues, receipt};
use crate::{
    layout::{Page, badge, figures, money, plain, problem},
    visit::{Visit, items, text},
};

/// A section whose app is down says so, and the others are still shown.
pub async fn admin(visit: Visit) -> Result<Page, ApiError> {
    let sections = tokio::join!(
        overview(&visit),
        look_up(&visit),
        queues::doubts(&visit),
        queues::payouts(&visit)
    );
    let [overview, look_up, doubts, payouts] =
        <[_; 4]>::from(sections).map(|section| section.unwrap_or_else(|error| problem(&error)));
    let health = visit
        .headers
        .get(identity::APPS)
        .and_then(|apps| serde_json::from_slice(apps.as_bytes()).ok());
    let health: Value = health.unwrap_or_default();
    let body = html! {
        (overview)
        section { h2 { "Look up a payment" } (look_up) }
        section { h2 { "Payments that need a person" } (doubts) }
        section { h2 { "Payouts waiting" } (payouts) }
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

async fn overview(visit: &Visit) -> Result<Markup, ApiError> {
    let from = date(month_of(visit.context.clock.wall_ms()).start);
    let month = visit.call("get_ledger_overview", json!({"from": from})).await?;
    Ok(figures(&[
        ("Volume this month", money(&month["volume"])),
        ("Payments this month", plain(&month["payments"])),
        ("Fees this month", html! { a href="/console/statement" { (money(&month["fees"])) } }),
        ("Owed to orgs", money(&month["owed"])),
        ("Of that, requested", money(&month["payoutsWaiting"])),
    ]))
}

async fn look_up(visit: &Visit) -> Result<Markup, ApiError> {
    let (found, refused) = match visit.asked("query") {
        Some(query) => filtered(visit.call("get_x402_timelines", json!({"query": query})).await)?,
        None => (Value::Null, None),
    };
    let form = visit.filter(refused.as_ref());
    Ok(html! {
        (form.render("Look up", form.labelled("query", "Settlement id, transaction hash or PaymentIntent")))
        @match found["timelines"].as_array() {
            None => p.muted { "Each look is written to the audit trail." },
            Some(none) if none.is_empty() => p.muted { "No payment has this id or transaction." },
            Some(timelines) => @for found in timelines { (timeline(visit, found).await?) },
        }
    })
}

async fn timeline(visit: &Visit, timeline: &Value) -> Result<Markup, ApiError> {
    let receipt = &timeline["receipt"];
    let payee = visit.call("get_iam_orgs_by_id", json!({"id": receipt["payeeOrg"]})).await?;
    Ok(html! {
        h3 { "A payment of " (money(&receipt["amount"])) }
        ol.timeline {
            @for event in items(&timeline["events"]) {
                li { strong { (text(&event["event"])) } " " span.muted { (text(&event["at"]).replace('T', " ").replace('Z', " UTC")) } br; (text(&event["detail"])) }
            }
        }
        (receipt::facts(visit, receipt).await?)
        @if payee["suspended"] == true {
            p.muted { "Its seller is suspended, so you can refund it in their place." }
            (receipt::refund_form(visit, receipt))
        }
    })
}
