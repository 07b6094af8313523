//! The operator's queue: payments that need a person, or may come to.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, Operation},
    page::PageQuery,
    text,
};
use farebox_wire::{Usd, x402::Reason};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    backend::MoneyOutcome,
    claim::{
        Claim,
        error::FlowError,
        state::{DeliveryState, PaymentState},
    },
    flow::Flow,
};

const MAX_HASH_BYTES: usize = 128;

pub fn operations() -> Vec<Operation<Flow>> {
    vec![
        Operation::new(Method::GET, "/v1/x402/doubts", list)
            .command("x402 doubts list", "List the payments that are in doubt, unpaid or owed")
            .columns(&["id", "state", "amount", "network", "from", "txHash", "createdAt"])
            .access(Access::SuperAdmin),
        Operation::new(Method::POST, "/v1/x402/doubts/{id}/resolution", resolve)
            .command("x402 doubts resolve", "Say what became of a payment in doubt")
            .access(Access::SuperAdmin)
            .fails(
                409,
                "The payment is not in doubt, or is on the ledger, which decides for itself.",
            ),
    ]
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "id": "x402_6b1f0c5e9a7d4382b0e4c19f7a25d86e3c90b7a41f5e28d6c3a9f0174be85d2c",
    "state": "in_doubt", "delivered": false, "amount": "0.01", "network": "eip155:8453",
    "from": "0x857b06519E91e3A54538791bDbb0E22373e36b66",
    "payee": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
    "nonce": "0x1e7c4b92d05a3f68b7e1c40d9a2f5836e0b4d71c93a85f26d0e7b3149c6a82f5",
    "listing": "lst_8f3a61c2d04b97e5a1f0", "createdAt": "2026-01-15T09:30:00Z",
}))]
struct Doubt {
    id: String,
    /// `in_doubt`; `unsent` or `uncollectable` if it was served and not paid; `owed` if it was paid
    /// and never served. Once resolved, `settled` or `refused`.
    state: &'static str,
    /// Whether the buyer has been served.
    delivered: bool,
    amount: Usd,
    network: String,
    from: String,
    payee: String,
    nonce: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    tx_hash: Option<String>,
    listing: String,
    created_at: String,
}

impl From<Claim> for Doubt {
    fn from(claim: Claim) -> Self {
        let amount = claim.charge();
        let (progress, claim) = (claim.progress, Arc::unwrap_or_clone(claim.frozen));
        let delivered = progress.delivery == DeliveryState::Delivered;
        Self {
            id: claim.id.to_string(),
            state: match progress.payment {
                PaymentState::Dispatched => "in_doubt",
                PaymentState::Refused if delivered => "uncollectable",
                PaymentState::Cleared => "settled",
                other => other.as_str(),
            },
            delivered,
            amount,
            network: claim.network,
            from: claim.signer,
            payee: claim.payee,
            nonce: claim.nonce,
            tx_hash: progress.tx_hash,
            listing: claim.listing,
            created_at: rfc3339(claim.created_ms),
        }
    }
}

farebox_kit::page_of!(DoubtPage { doubts: Doubt });

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Settled,
    Refused,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"id": "", "outcome": "refused"}))]
struct Resolution {
    /// The settlement id.
    id: String,
    /// `settled` if the chain shows the transfer; `refused` if it has expired without one.
    outcome: Finding,
    /// The transaction that paid, for `settled`.
    tx_hash: Option<String>,
}

async fn list(flow: Arc<Flow>, _: Principal, query: PageQuery) -> Result<DoubtPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(flow.store.doubts(page).await?).into())
}

async fn resolve(flow: Arc<Flow>, caller: Principal, input: Resolution) -> Result<Doubt, ApiError> {
    let hash = match (input.outcome, input.tx_hash) {
        (Finding::Settled, Some(hash)) => Some(text::line("txHash", &hash, MAX_HASH_BYTES)?),
        (Finding::Refused, None) => None,
        _ => return Err(ApiError::invalid("txHash: give it for `settled`, and only then")),
    };
    let missing = || ApiError::not_found("settlement");
    let claim =
        flow.store.get(input.id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    let outcome = match hash {
        Some(_) => MoneyOutcome::Settled { tx_hash: hash, response: None },
        None => MoneyOutcome::Refused { reason: Reason::InvalidTransactionState.as_str().into() },
    };
    let not_in_doubt = || {
        ApiError::conflict("only a payment on a chain or a card that is in doubt can be resolved")
    };
    if flow.is_local(&claim) || claim.progress.delivery == DeliveryState::Leased {
        return Err(not_in_doubt());
    }
    let claim = flow.record(claim, outcome, None).await.map_err(|error| match error {
        FlowError::Down(outage) => outage.into(),
        _ => not_in_doubt(),
    })?;
    let payment = claim.progress.payment.as_str();
    tracing::warn!(settlement = %claim.id, payment, key = caller.key_id, "an operator resolved a payment in doubt");
    Ok(claim.into())
}
