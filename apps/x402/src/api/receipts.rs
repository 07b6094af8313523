//! The operations under `/v1/x402/settlements`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::period,
    operation::{ById, Operation},
    page::PageQuery,
    text,
};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    claim::{Claim, receipt::ReceiptView},
    flow::Flow,
    store::{Filter, Party, Role, Status},
};

const MAX_LISTING_BYTES: usize = 64;

pub fn operations() -> Vec<Operation<Flow>> {
    vec![
        Operation::new(Method::GET, "/v1/x402/settlements/{id}", get)
            .command("x402 settlements get", "Show a receipt that you paid or were paid")
            .alias("get_x402_settlement")
            .for_agents()
            .for_wallets()
            .own_org_only(),
        Operation::new(Method::GET, "/v1/x402/settlements", list)
            .command("x402 settlements list", "List your receipts")
            .columns(&["id", "amount", "status", "delivery", "listing", "settledAt"])
            .for_agents()
            .for_wallets()
            .own_org_only(),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiptQuery {
    /// What you paid (`payer`, the default) or were paid (`payee`).
    pub role: Option<Role>,
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Claimed from this UTC day or RFC 3339 time.
    pub from: Option<String>,
    /// Claimed up to the end of this day, or before this time.
    pub to: Option<String>,
    /// Only those for the listing with this id.
    pub listing: Option<String>,
    /// Only those with this status.
    pub status: Option<Status>,
}

farebox_kit::page_of!(ReceiptPage { settlements: ReceiptView });

pub fn listing(typed: Option<&String>) -> Result<Option<String>, ApiError> {
    typed.map(|id| text::line("listing", id, MAX_LISTING_BYTES)).transpose()
}

/// It uses `caller.org`, so a SuperAdmin inspecting an org sees none of its receipts.
pub fn filter(caller: &Principal, query: &ReceiptQuery) -> Result<Filter, ApiError> {
    let party = match (&caller.wallet, query.role.unwrap_or_default()) {
        (Some(address), Role::Payer) => Party::Wallet(address.clone()),
        (_, role) => Party::Org(caller.org.clone(), role),
    };
    Ok(Filter {
        party,
        created_ms: period(query.from.as_deref(), query.to.as_deref())?,
        listing: listing(query.listing.as_ref())?,
        status: query.status,
    })
}

/// The claim with this id, or the one that paid in its place, if its money has moved.
pub async fn settled_claim(flow: &Flow, id: &str) -> Result<Claim, ApiError> {
    let missing = || ApiError::not_found("settlement");
    let mut claim = flow.store.get(id.parse().map_err(|_| missing())?).await?;
    if let Some(paid) = claim.as_ref().and_then(|claim| claim.covered_by) {
        claim = flow.store.get(paid).await?;
    }
    claim.filter(|claim| claim.progress.settled_ms.is_some()).ok_or_else(missing)
}

/// It uses `caller.org`, so a SuperAdmin inspecting an org sees none of its receipts.
async fn receipt_for(
    flow: &Flow,
    caller: &Principal,
    claim: Claim,
) -> Result<ReceiptView, ApiError> {
    let (paid, was_paid) = match &caller.wallet {
        Some(wallet) => (claim.signer == *wallet && claim.api_key_id.is_none(), false),
        None => (claim.payer.as_ref() == Some(&caller.org), claim.payee_org == caller.org),
    };
    if !(paid || was_paid) {
        return Err(ApiError::not_found("settlement"));
    }
    let refunds = flow.store.refunds(claim.id).await?;
    Ok(ReceiptView::in_full(claim, refunds, was_paid))
}

async fn get(flow: Arc<Flow>, caller: Principal, input: ById) -> Result<ReceiptView, ApiError> {
    receipt_for(&flow, &caller, settled_claim(&flow, &input.id).await?).await
}

async fn list(
    flow: Arc<Flow>,
    caller: Principal,
    query: ReceiptQuery,
) -> Result<ReceiptPage, ApiError> {
    let (filter, page) =
        (filter(&caller, &query)?, PageQuery { limit: query.limit, cursor: query.cursor }.page()?);
    Ok(page.finish(flow.store.settled(filter, page).await?).into())
}
