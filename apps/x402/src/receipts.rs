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
    state::{Delivery, Payment},
    store::Role,
};

pub fn operations() -> Vec<Operation<Flow>> {
    vec![
        Operation::new(Method::GET, "/v1/x402/settlements/{id}", get)
            .command("x402 settlements get", "Show a receipt that you paid or were paid")
            .alias("get_x402_settlement")
            .for_agents()
            .for_wallets(),
        Operation::new(Method::GET, "/v1/x402/settlements", list)
            .command("x402 settlements list", "List your receipts")
            .columns(&["id", "amount", "status", "listing", "settledAt"])
            .for_agents()
            .for_wallets(),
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
    /// `settled`; `voided` after a failed delivery; `refunded` or `owed` if never served.
    status: &'static str,
    /// `delivered`, `in_flight` or `unserved`.
    delivery: &'static str,
    settled_at: String,
}

impl From<Claim> for Receipt {
    fn from(claim: Claim) -> Self {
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
            status: match (progress.payment, progress.delivery) {
                (Payment::Voided, Delivery::Failed) => "voided",
                (Payment::Voided, _) => "refunded",
                (Payment::Owed, _) => "owed",
                _ if progress.settled_ms.is_none() => "unpaid",
                _ => "settled",
            },
            delivery: match progress.delivery {
                Delivery::Delivered => "delivered",
                Delivery::Leased => "in_flight",
                Delivery::Waiting | Delivery::Failed | Delivery::Lapsed => "unserved",
            },
            settled_at: rfc3339(progress.settled_ms.unwrap_or_default()),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReceiptQuery {
    /// What you paid (`payer`, the default) or were paid (`payee`).
    role: Option<Role>,
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

farebox_kit::page_of!(ReceiptPage { settlements: Receipt });

// Both operations scope by `caller.org`, so a SuperAdmin inspecting an org sees none of its receipts.

async fn get(flow: Arc<Flow>, caller: Principal, input: ById) -> Result<Receipt, ApiError> {
    let missing = || ApiError::not_found("settlement");
    let claim =
        flow.store.get(input.id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    let party = match &caller.wallet {
        Some(wallet) => claim.signer == *wallet && claim.api_key_id.is_none(),
        None => claim.payer.as_ref() == Some(&caller.org) || claim.payee_org == caller.org,
    };
    if party && claim.progress.settled_ms.is_some() { Ok(claim.into()) } else { Err(missing()) }
}

async fn list(
    flow: Arc<Flow>,
    caller: Principal,
    query: ReceiptQuery,
) -> Result<ReceiptPage, ApiError> {
    let page = PageQuery { limit: query.limit, cursor: query.cursor }.page()?;
    let claims = match (caller.wallet, query.role.unwrap_or_default()) {
        (Some(wallet), Role::Payer) => flow.store.signed(wallet, page).await?,
        (Some(_), Role::Payee) => Vec::new(),
        (None, role) => flow.store.settled(caller.org, role, page).await?,
    };
    Ok(page.finish(claims).into())
}
