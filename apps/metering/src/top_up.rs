//! `POST /top-up/{name}?amount=`: money that is paid to the operator, and credited on the ledger.

use std::sync::Arc;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use farebox_kit::{ApiError, Principal, identity, ids, operation};
use farebox_plane::Metered;
use farebox_wire::Usd;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Meter, MeteredRequest, Refused,
    bills::{Due, Record},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    amount: Usd,
}

pub async fn serve(meter: Arc<Meter>, mut order: MeteredRequest) {
    let answer = top_up(&meter, &order).await;
    order.answer(answer);
}

async fn top_up(meter: &Meter, order: &MeteredRequest) -> Result<Response, Refused> {
    let head = order.purchase.head();
    let org = &head.extensions.get::<Principal>().ok_or_else(identity::no_key)?.org;
    let Query { amount } = operation::read_query(head.uri.query().unwrap_or_default())?;
    // Every rail can pay such an amount.
    if amount.card_cents().is_none() {
        return Err(ApiError::invalid("amount: must be whole cents, from 0.50 to 999999.99").into());
    }
    let due = |listing: &Metered| Due {
        listing: listing.listing.clone(),
        amount,
        record: Record::TopUp { org: org.clone(), nonce: ids::new_id("buy") },
    };
    let payment = meter.sell("topup", org, order, due).await?;
    Ok(payment.mark(
        Json(json!({"org": org, "amount": amount, "settlement": payment.settlement}))
            .into_response(),
    ))
}
