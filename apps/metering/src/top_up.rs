//! `POST /top-up/{name}?amount=`: money that is paid to the operator, and credited on the ledger.
//!
//! A browser has no API key, so it names the `org` and uses GET. It then goes back to the console.

use std::sync::Arc;

use axum::{
    Json,
    http::{Method, header},
    response::{IntoResponse, Redirect, Response},
};
use farebox_kit::{ApiError, Principal, identity, ids, operation, text};
use farebox_plane::{FindOrgRequest, Metered};
use farebox_wire::Usd;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Meter, MeteredRequest, Refused,
    bills::{Due, Record},
};

const MAX_ORG_BYTES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    amount: Usd,
    org: Option<String>,
    /// It makes the URL of one top-up differ from that of the next, whose payment a browser would take for a repeat.
    #[serde(rename = "nonce")]
    _nonce: Option<String>,
}

pub async fn serve(meter: Arc<Meter>, mut order: MeteredRequest) {
    let answer = top_up(&meter, &order).await;
    order.answer(answer);
}

async fn top_up(meter: &Meter, order: &MeteredRequest) -> Result<Response, Refused> {
    let head = order.purchase.head();
    let own = head.extensions.get::<Principal>().map(|caller| caller.org.clone());
    let Query { amount, org, .. } = operation::read_query(head.uri.query().unwrap_or_default())?;
    let org = &org
        .map(|org| text::line("org", &org, MAX_ORG_BYTES))
        .transpose()?
        .or(own)
        .ok_or_else(identity::no_key)?;
    match meter.context.peers.iam.find_org(FindOrgRequest { org: org.clone() }).await? {
        found if !found.exists => return Err(ApiError::invalid("org: no org has this id").into()),
        found if found.suspended => return Err(identity::suspended().into()),
        _ => {}
    }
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
    let done = Json(json!({"org": org, "amount": amount, "settlement": payment.settlement}));
    let is_page =
        head.headers.get(header::ACCEPT).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    Ok(payment.mark(match is_page && head.method == Method::GET {
        true => {
            Redirect::to(&format!("{}/console/buying", meter.context.public_url)).into_response()
        }
        false => done.into_response(),
    }))
}
