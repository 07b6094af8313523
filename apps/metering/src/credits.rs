//! `POST /credits/purchase/{bundle}`.

use std::sync::Arc;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use farebox_kit::ApiError;
use farebox_wire::Usd;
use serde_json::json;

use crate::{
    Meter, Order, Refused,
    bills::{Due, Record},
};

pub async fn purchase(meter: Arc<Meter>, mut order: Order) {
    let answer = buy(&meter, &order).await;
    order.answer(answer);
}

async fn buy(meter: &Meter, order: &Order) -> Result<Response, Refused> {
    let account = order.account().unwrap_or_default();
    // A payment for a bundle that has since been deleted is still answered.
    let bundle = match meter.find("bundle", &order.name).await {
        Err(error) if error.status.is_server_error() => return Err(error.into()),
        found => found,
    };
    let due = async || {
        Ok(bundle.as_ref().ok().map(|bundle| Due {
            listing: bundle.listing.clone(),
            amount: Usd::from_micros(bundle.price_micros),
            record: Record::credits(&account, bundle.credits),
        }))
    };
    let Some(payment) = meter.collect(&account, order, due).await? else {
        return Err(bundle.err().unwrap_or_else(|| ApiError::not_found("bundle")).into());
    };
    let granted = meter.store.granted(&payment.settlement).await?;
    let (account, credits) =
        granted.ok_or_else(|| ApiError::unavailable("the grant is not on record"))?;
    let balance = meter.store.credits(&account).await?;
    let answer = json!({"account": account, "bundle": order.name, "credits": credits, "balance": balance, "settlement": payment.settlement});
    Ok(payment.mark(Json(answer).into_response()))
}
