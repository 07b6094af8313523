//! `GET /v1/x402/totals`: revenue or spend, by day and by listing.

use std::{sync::Arc, time::Duration};

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::{self, day_of, period},
    operation::Operation,
};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::receipts::listing;
use crate::{
    flow::Flow,
    store::{Filter, Party, Role, Status, Sums},
};

const MAX_LISTINGS: u32 = 100;
const SWEEP_EVERY: Duration = Duration::from_secs(2);

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::GET, "/v1/x402/totals", get)
        .command("x402 totals get", "Add up what you paid or were paid, by day and by listing")
        .own_org_only()
}

/// Sweeps in the background, so that a request has few new payments to add up or to search.
pub async fn keep_up(flow: Arc<Flow>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        if let Err(error) = flow.store.sweep().await {
            tracing::warn!(cause = error.cause, "the totals wait for the next pass");
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TotalsQuery {
    /// What you paid (`payer`, the default) or were paid (`payee`).
    role: Option<Role>,
    /// The first UTC day, such as 2026-01-01.
    from: Option<String>,
    /// The last UTC day.
    to: Option<String>,
    /// Only those for the listing with this id. With this or `status`, the answer has only the total.
    listing: Option<String>,
    /// Only those with this status.
    status: Option<Status>,
}

/// Payments that have ended and were not voided. A refund counts on the day of its payment.
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"of": "2026-01-15", "payments": 12, "gross": "0.12", "refunded": "0.01", "net": "0.11"}))]
struct Total {
    /// A day, a listing's id, or `all`.
    of: String,
    payments: i64,
    gross: Usd,
    refunded: Usd,
    /// Before the fee and any splits.
    net: Usd,
}

#[derive(Serialize, ToSchema)]
struct Totals {
    total: Total,
    /// Those with payments, oldest first.
    days: Vec<Total>,
    /// A payee's 100 largest.
    listings: Vec<Total>,
}

fn total(of: String, Sums { payments, gross, refunded }: Sums) -> Total {
    Total {
        of,
        payments,
        gross,
        refunded,
        net: Usd::from_micros(gross.micros().saturating_sub(refunded.micros())),
    }
}

async fn get(flow: Arc<Flow>, caller: Principal, query: TotalsQuery) -> Result<Totals, ApiError> {
    let period = period(query.from.as_deref(), query.to.as_deref())?;
    if query.listing.is_some() || query.status.is_some() {
        let party = Party::Org(caller.org, query.role.unwrap_or_default());
        let filter = Filter {
            party,
            created_ms: period,
            listing: listing(query.listing.as_ref())?,
            status: query.status,
        };
        let total = total("all".into(), flow.store.sum(filter).await?);
        return Ok(Totals { total, days: Vec::new(), listings: Vec::new() });
    }
    let (days, listings) = flow
        .store
        .sums(
            caller.org,
            query.role.unwrap_or_default(),
            day_of(period.start)..period.end,
            MAX_LISTINGS,
        )
        .await?;
    let sum = |part: fn(&Sums) -> Usd| {
        Usd::from_micros(
            days.iter().fold(0, |all, (_, sums)| part(sums).micros().saturating_add(all)),
        )
    };
    let all = Sums {
        payments: days.iter().map(|(_, sums)| sums.payments).sum(),
        gross: sum(|sums| sums.gross),
        refunded: sum(|sums| sums.refunded),
    };
    Ok(Totals {
        total: total("all".into(), all),
        days: days.into_iter().map(|(day_ms, sums)| total(clock::date(day_ms), sums)).collect(),
        listings: listings.into_iter().map(|(listing, sums)| total(listing, sums)).collect(),
    })
}
