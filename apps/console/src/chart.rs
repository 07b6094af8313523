//! Revenue or spend over a period: a bar for each day, and the same figures as a table.

use farebox_kit::{
    ApiError,
    clock::{DAY_MS, date},
};
use farebox_wire::Usd;
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    layout::{money, plain, table},
    visit::{Visit, items, text},
};

const PERIODS: [&str; 4] = ["7", "30", "90", "365"];
const HEIGHT: u128 = 1000;

/// The totals for the last few days.
pub struct Period {
    pub days: Vec<String>,
    pub totals: Value,
}

impl Period {
    pub async fn read(visit: &Visit, role: &str) -> Result<Self, ApiError> {
        let count = visit
            .asked("days")
            .filter(|days| PERIODS.contains(days))
            .and_then(|days| days.parse().ok())
            .unwrap_or(30);
        let now_ms = visit.context.clock.wall_ms();
        let days: Vec<_> = (0..count).rev().map(|ago: i64| date(now_ms - ago * DAY_MS)).collect();
        Ok(Self {
            totals: visit.call("get_x402_totals", json!({"role": role, "from": days[0]})).await?,
            days,
        })
    }

    pub fn chart(&self, visit: &Visit, title: &str) -> Markup {
        let rows = items(&self.totals["days"]);
        let net = |day: &String| {
            rows.iter()
                .find(|row| row["of"] == *day)
                .and_then(|row| text(&row["net"]).parse().ok())
                .unwrap_or(Usd::ZERO)
        };
        let amounts: Vec<Usd> = self.days.iter().map(net).collect();
        let (most, count) = (amounts.iter().max().copied().unwrap_or_default(), self.days.len());
        let summary =
            format!("{title} for each of the last {count} days. The most in a day is {most} USD.");
        html! {
            section {
                div.heading {
                    h2 { (title) }
                    nav.periods aria-label="Period" {
                        @for days in PERIODS {
                            a href=(visit.link(&visit.path, "days", days)) aria-current=[(days == count.to_string()).then_some("true")] { (days) " days" }
                        }
                    }
                }
                @if rows.is_empty() {
                    p.muted { "No payments in this period." }
                } @else {
                    figure {
                        div.axis { "$" (most) }
                        svg role="img" aria-label=(summary) viewBox=(format!("0 0 {} {HEIGHT}", count * 10)) preserveAspectRatio="none" {
                            @for (at, (day, amount)) in self.days.iter().zip(&amounts).enumerate() {
                                @let height = (u128::from(amount.micros()) * HEIGHT).div_ceil(most.micros().max(1).into());
                                rect x=(at * 10 + 1) y=(HEIGHT - height) width="8" height=(height) { title { (day) ": $" (amount) } }
                            }
                        }
                        figcaption.axis { span { (self.days[0]) } span { "today, UTC" } }
                    }
                    details { summary { "As a table" } (sums("Day", rows, |row| plain(&row["of"]))) }
                }
            }
        }
    }
}

pub fn sums(heading: &str, rows: &[Value], name: impl Fn(&Value) -> Markup) -> Markup {
    table(
        [heading, "Payments", "Gross", "Refunded", "Net"],
        rows,
        "No payments in this period.",
        |row| {
            [
                name(row),
                plain(&row["payments"]),
                money(&row["gross"]),
                money(&row["refunded"]),
                money(&row["net"]),
            ]
        },
    )
}
