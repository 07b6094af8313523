//! The operations under `/v1/x402`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{ById, Operation},
    page::PageQuery,
};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    claim::Claim,
    flow::Flow,
    refund::{self, Refund},
    state::{Delivery, Payment},
    statement::{Filter, Status},
    store::Role,
};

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

/// The record of a payment whose money moved.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "id": "x402_6b1f0c5e9a7d4382b0e4c19f7a25d86e3c90b7a41f5e28d6c3a9f0174be85d2c",
    "resource": "https://pay.example.com/r/lst_8f3a61c2d04b97e5a1f0", "listing": "lst_8f3a61c2d04b97e5a1f0",
    "payer": "org_2c7e9b04a1d35f68e7b2", "from": "0x857b06519E91e3A54538791bDbb0E22373e36b66",
    "payee": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C", "payeeOrg": "org_91d4f07a3be6c2580f4d",
    "amount": "0.01", "nonce": "0x1e7c4b92d05a3f68b7e1c40d9a2f5836e0b4d71c93a85f26d0e7b3149c6a82f5",
    "network": "eip155:36963", "settledVia": "ledger", "status": "settled", "delivery": "delivered",
    "settledAt": "2026-01-15T09:30:00Z",
}))]
pub struct Receipt {
    id: String,
    /// The URL that was paid for, without its query.
    resource: String,
    listing: String,
    /// The org that paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    payer: Option<String>,
    /// The address that signed.
    from: String,
    /// The address that was paid.
    payee: String,
    payee_org: String,
    amount: Usd,
    nonce: String,
    network: String,
    settled_via: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tx_hash: Option<String>,
    /// `settled`; `voided` after a failed delivery; `refunded` or `owed` if never served;
    /// `refunded` or `partly_refunded` by its payee.
    status: &'static str,
    /// `delivered`, `in_flight` or `unserved`.
    delivery: &'static str,
    settled_at: String,
    /// When it was claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<String>,
    /// What its payee has given back, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    refunded: Option<Usd>,
    /// Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    refunds: Option<Vec<refund::View>>,
    /// The fee and the splits. Only its payee sees them, and not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    shares: Option<Vec<Share>>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"kind": "fee", "org": "org_5e8b27c90d4a1f63b7e0", "amount": "0.00025"}))]
struct Share {
    /// `fee` or `split`.
    kind: &'static str,
    org: String,
    amount: Usd,
}

pub fn status(claim: &Claim) -> &'static str {
    let progress = &claim.progress;
    match (progress.payment, progress.delivery) {
        (Payment::Voided, Delivery::Failed) => "voided",
        (Payment::Voided, _) => "refunded",
        _ if progress.refunded == claim.amount => "refunded",
        _ if progress.refunded > Usd::ZERO => "partly_refunded",
        (Payment::Owed, _) => "owed",
        _ if progress.settled_ms.is_none() => "unpaid",
        _ => "settled",
    }
}

impl Receipt {
    pub fn in_full(claim: Claim, refunds: Vec<Refund>, with_shares: bool) -> Self {
        let shares = claim.shares.iter().map(|share| Share {
            kind: if share.fee { "fee" } else { "split" },
            org: share.org.clone(),
            amount: Usd::from_micros(share.micros),
        });
        Self {
            shares: (with_shares && !claim.shares.is_empty()).then(|| shares.collect()),
            refunds: (!refunds.is_empty()).then(|| refunds.into_iter().map(Into::into).collect()),
            ..claim.into()
        }
    }
}

impl From<Claim> for Receipt {
    fn from(claim: Claim) -> Self {
        let status = status(&claim);
        let (progress, claim) = (claim.progress, Arc::unwrap_or_clone(claim.frozen));
        Self {
            id: claim.id.to_string(),
            resource: claim.resource,
            listing: claim.listing,
            payer: claim.payer,
            from: claim.signer,
            payee: claim.payee,
            payee_org: claim.payee_org,
            amount: claim.amount,
            nonce: claim.nonce,
            network: claim.network,
            settled_via: claim.backend,
            tx_hash: progress.tx_hash,
            status,
            created_at: Some(rfc3339(claim.created_ms)),
            refunded: Some(progress.refunded).filter(|refunded| *refunded > Usd::ZERO),
            refunds: None,
            shares: None,
            delivery: match progress.delivery {
                Delivery::Delivered | Delivery::Redirected => "delivered",
                Delivery::Leased => "in_flight",
                Delivery::Waiting | Delivery::Failed | Delivery::Lapsed => "unserved",
            },
            settled_at: rfc3339(progress.settled_ms.unwrap_or_default()),
        }
    }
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

farebox_kit::page_of!(ReceiptPage { settlements: Receipt });

impl Flow {
    /// The claim with this id, or the one that paid in its place, if its money has moved.
    pub async fn settled_claim(&self, id: &str) -> Result<Claim, ApiError> {
        let missing = || ApiError::not_found("settlement");
        let mut claim = self.store.get(id.parse().map_err(|_| missing())?).await?;
        if let Some(paid) = claim.as_ref().and_then(|claim| claim.covered_by) {
            claim = self.store.get(paid).await?;
        }
        claim.filter(|claim| claim.progress.settled_ms.is_some()).ok_or_else(missing)
    }

    /// It uses `caller.org`, so a SuperAdmin inspecting an org sees none of its receipts.
    pub async fn receipt_for(&self, caller: &Principal, claim: Claim) -> Result<Receipt, ApiError> {
        let (paid, was_paid) = match &caller.wallet {
            Some(wallet) => (claim.signer == *wallet && claim.api_key_id.is_none(), false),
            None => (claim.payer.as_ref() == Some(&caller.org), claim.payee_org == caller.org),
        };
        if !(paid || was_paid) {
            return Err(ApiError::not_found("settlement"));
        }
        let refunds = self.store.refunds(claim.id).await?;
        Ok(Receipt::in_full(claim, refunds, was_paid))
    }
}

async fn get(flow: Arc<Flow>, caller: Principal, input: ById) -> Result<Receipt, ApiError> {
    flow.receipt_for(&caller, flow.settled_claim(&input.id).await?).await
}

async fn list(
    flow: Arc<Flow>,
    caller: Principal,
    query: ReceiptQuery,
) -> Result<ReceiptPage, ApiError> {
    let (filter, page) = (
        Filter::read(&caller, &query)?,
        PageQuery { limit: query.limit, cursor: query.cursor }.page()?,
    );
    Ok(page.finish(flow.store.settled(filter, page).await?).into())
}
