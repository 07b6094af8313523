//! The operations under `/v1/ledger/payouts`. A request holds the money until the operator has sent
//! it, outside Farebox, or rejects it.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    identity, ids,
    operation::{Access, Operation},
    page::PageQuery,
    text,
};
use farebox_plane::FindOrgRequest;
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Books,
    payout::{Payout, PayoutState},
    store::Requested,
};

const MAX_OPEN: u32 = 100;
const MAX_TEXT_BYTES: usize = 256;

pub fn operations() -> [Operation<Books>; 4] {
    const COLUMNS: &[&str] = &["id", "org", "amount", "status", "destination"];
    [
        Operation::new(Method::POST, "/v1/ledger/payouts", request)
            .command("ledger payouts create", "Ask for some of your balance to be paid out")
            .fails(402, "The balance does not cover it.")
            .fails(409, "A different payout has this ref, or the org has 100 waiting."),
        Operation::new(Method::GET, "/v1/ledger/payouts", list)
            .command("ledger payouts list", "List your payouts")
            .columns(COLUMNS),
        Operation::new(Method::GET, "/v1/ledger/payouts/waiting", waiting)
            .command("ledger payouts waiting", "List every org's payouts that wait for a decision")
            .columns(COLUMNS)
            .access(Access::SuperAdmin),
        Operation::new(Method::POST, "/v1/ledger/payouts/{id}/decision", decide)
            .command("ledger payouts decide", "Record that a payout has been sent, or reject it")
            .fails(409, "It has been decided already, in another way or with another note, or its org is suspended.")
            .access(Access::SuperAdmin),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"amount": "0.01", "destination": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C on base", "ref": "january"}))]
struct PayoutInput {
    /// US dollars.
    amount: Usd,
    /// Where the operator should send it, in up to 256 bytes.
    destination: String,
    /// Your own id for the payout. Sending it again holds nothing more.
    r#ref: String,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum PayoutOutcome {
    Paid,
    Rejected,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"id": "", "outcome": "paid", "note": "transfer 2291"}))]
struct PayoutDecision {
    /// The payout's id.
    id: String,
    /// `paid` takes the money off the ledger, and `rejected` returns it to the balance.
    outcome: PayoutOutcome,
    /// The transfer's reference, or the reason. The org sees it.
    note: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Payout, example = json!({
    "id": "pay_7b20c4e1d98f35a6c0d2",
    "org": "org_91d4f07a3be6c2580f4d",
    "ref": "january",
    "amount": "0.01",
    "destination": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C on base",
    "status": "requested",
    "createdAt": "2026-01-15T09:30:00Z",
}))]
struct View {
    id: String,
    org: String,
    r#ref: String,
    amount: Usd,
    destination: String,
    /// `requested`, and then `paid` or `rejected`.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    created_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_at: Option<String>,
}

impl From<Payout> for View {
    fn from(payout: Payout) -> Self {
        let Payout { id, org, reference, amount, destination, state, note, created_ms, decided_ms } =
            payout;
        Self {
            id,
            org,
            r#ref: reference,
            amount,
            destination,
            status: state.as_str(),
            note,
            created_at: rfc3339(created_ms),
            decided_at: decided_ms.map(rfc3339),
        }
    }
}

farebox_kit::page_of!(PayoutPage { payouts: View });

// It uses `caller.org`, so a SuperAdmin inspecting an org moves none of its money.
async fn request(app: Arc<Books>, caller: Principal, input: PayoutInput) -> Result<View, ApiError> {
    identity::check_payer(&caller)?;
    if input.amount == Usd::ZERO {
        return Err(ApiError::invalid("amount: must be more than 0"));
    }
    let new = Payout {
        id: ids::new_id("pay"),
        org: caller.org,
        reference: text::line("ref", &input.r#ref, MAX_TEXT_BYTES)?,
        amount: input.amount,
        destination: text::line("destination", &input.destination, MAX_TEXT_BYTES)?,
        state: PayoutState::Requested,
        note: None,
        created_ms: app.context.clock.wall_ms(),
        decided_ms: None,
    };
    match app.store.request_payout(new.clone(), MAX_OPEN).await? {
        Requested::Payout(payout)
            if (payout.amount, &payout.destination) == (new.amount, &new.destination) =>
        {
            Ok((*payout).into())
        }
        Requested::Payout(_) => {
            Err(ApiError::conflict("ref: a payout with another amount or destination has this ref"))
        }
        Requested::TooMany => {
            Err(ApiError::conflict(format!("an org can have {MAX_OPEN} payouts waiting")))
        }
        Requested::Unaffordable => Err(ApiError::new(
            StatusCode::PAYMENT_REQUIRED,
            "insufficient_funds",
            "your available balance does not cover this payout",
        )),
    }
}

async fn list(
    app: Arc<Books>,
    caller: Principal,
    query: PageQuery,
) -> Result<PayoutPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.payouts(Some(caller.scope().to_owned()), page).await?).into())
}

async fn waiting(app: Arc<Books>, _: Principal, query: PageQuery) -> Result<PayoutPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.payouts(None, page).await?).into())
}

async fn decide(
    app: Arc<Books>,
    caller: Principal,
    input: PayoutDecision,
) -> Result<View, ApiError> {
    let state = match input.outcome {
        PayoutOutcome::Paid => PayoutState::Paid,
        PayoutOutcome::Rejected => PayoutState::Rejected,
    };
    let note = text::line("note", &input.note, MAX_TEXT_BYTES)?;
    let missing = || ApiError::not_found("payout");
    let Payout { id, org, state: was, .. } =
        app.store.payout(input.id).await?.ok_or_else(missing)?;
    if (was, state) == (PayoutState::Requested, PayoutState::Paid)
        && app.context.peers.iam.find_org(FindOrgRequest { org }).await?.suspended
    {
        return Err(ApiError::conflict(
            "its org is suspended, and is paid out nothing; reject it, or leave it waiting",
        ));
    }
    let now_ms = app.context.clock.wall_ms();
    let payout = app.store.decide_payout(id, (state, note.clone()), caller.org, now_ms).await?;
    match payout.ok_or_else(missing)? {
        payout if (payout.state, payout.note.as_ref()) == (state, Some(&note)) => Ok(payout.into()),
        payout => Err(ApiError::conflict(format!(
            "already decided: this payout was recorded as {}, with the note “{}”; your note, “{note}”, was not recorded",
            payout.state.as_str(),
            payout.note.unwrap_or_default(),
        ))),
    }
}
