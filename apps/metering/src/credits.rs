//! `POST /credits/purchase/{bundle}`.

use std::sync::Arc;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use farebox_kit::ApiError;
use farebox_plane::Metered;
use farebox_wire::Usd;
use serde_json::json;

use crate::{
    Meter, MeteredRequest, Refused,
    bills::{Due, Record},
};

pub async fn purchase(meter: Arc<Meter>, mut order: MeteredRequest) {
    let answer = buy(&meter, &order).await;
    order.answer(answer);
}

async fn buy(meter: &Meter, order: &MeteredRequest) -> Result<Response, Refused> {
    let account = order.account().unwrap_or_default();
    let due = |bundle: &Metered| Due {
        listing: bundle.listing.clone(),
        amount: Usd::from_micros(bundle.price_micros),
        record: Record::credits(&account, bundle.credits),
    };
    let payment = meter.sell("bundle", &account, order, due).await?;
    let granted = meter.store.granted(&payment.settlement).await?;
    let (account, credits) =
        granted.ok_or_else(|| ApiError::unavailable("the grant is not on record"))?;
    let balance = meter.store.credits(&account).await?;
    let answer = json!({"account": account, "bundle": order.name, "credits": credits, "balance": balance, "settlement": payment.settlement});
    Ok(payment.mark(Json(answer).into_response()))
}
