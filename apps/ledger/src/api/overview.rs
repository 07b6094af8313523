//! `GET /v1/ledger/overview`: the marketplace's money, across all orgs.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::{DAY_MS, day_of, period},
    operation::{Access, Operation},
};
use farebox_wire::{Usd, signed_usd};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Books, store};

pub fn operation() -> Operation<Books> {
    Operation::new(Method::GET, "/v1/ledger/overview", get)
        .command(
            "ledger overview get",
            "Show the volume, the fees and what you owe, across all orgs",
        )
        .access(Access::SuperAdmin)
        .own_org_only()
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OverviewQuery {
    /// The first UTC day, such as 2026-01-01.
    from: Option<String>,
    /// The last UTC day.
    to: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "payments": 1200, "volume": "84.00", "refunded": "1.20", "fees": "2.07", "owed": "310.55", "payoutsWaiting": "25.00",
}))]
struct Overview {
    /// The period's payments on every rail that were not voided, without top-ups. A payment
    /// is counted some seconds after it is served.
    payments: i64,
    volume: Usd,
    /// What has been given back of them.
    refunded: Usd,
    /// What the operator gained in the period from other orgs' sales, after refunds. It is signed.
    fees: String,
    /// What other orgs hold now, whether available, pending or reserved.
    owed: Usd,
    /// The part of that which they have asked to be paid out.
    payouts_waiting: Usd,
}

async fn get(
    app: Arc<Books>,
    caller: Principal,
    query: OverviewQuery,
) -> Result<Overview, ApiError> {
    let period = period(query.from.as_deref(), query.to.as_deref())?;
    let whole_days = day_of(period.start)..day_of(period.end - 1).saturating_add(DAY_MS);
    let store::Overview { payments, volume, refunded, fees_micros, owed, payouts_waiting } =
        app.store.overview(caller.org, whole_days).await?;
    Ok(Overview {
        payments,
        volume,
        refunded,
        fees: signed_usd(fees_micros),
        owed,
        payouts_waiting,
    })
}
