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
use farebox_plane::{FindKeyRequest, NoteRequest};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::lookup;
use crate::{
    claim::{
        Claim,
        remark::{Remark, RemarkKind},
        state::{DeliveryState, PaymentState},
    },
    flow::Flow,
};

const MAX_NOTE_BYTES: usize = 256;

pub fn operations() -> Vec<Operation<Flow>> {
    vec![
        Operation::new(Method::GET, "/v1/x402/doubts", list)
            .command("x402 doubts list", "List the payments that are in doubt, unpaid or owed")
            .columns(&["id", "state", "amount", "network", "from", "txHash", "createdAt"])
            .access(Access::SuperAdmin),
        Operation::new(Method::POST, "/v1/x402/doubts/{id}/resolution", resolve)
            .command("x402 doubts resolve", "Say what became of a payment in doubt, or close one that is stuck")
            .access(Access::SuperAdmin)
            .fails(
                409,
                "The payment is not in such a state, has yet to expire, or the chain or another payment's record says otherwise.",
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
    /// and never served. Once resolved, `settled`, `refused` or `closed`.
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
    Closed,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"id": "", "outcome": "refused"}))]
struct Resolution {
    /// The settlement id.
    id: String,
    /// `settled` if the chain shows the transfer; `refused` if it has expired without one; `closed`
    /// to take a payment that is owed or uncollectable off the queue.
    outcome: Finding,
    /// The transaction that paid, for `settled`.
    tx_hash: Option<String>,
    /// What you found or did, in up to 256 bytes. `closed` needs one.
    note: Option<String>,
}

async fn list(flow: Arc<Flow>, _: Principal, query: PageQuery) -> Result<DoubtPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(flow.store.doubts(page).await?).into())
}

async fn resolve(flow: Arc<Flow>, caller: Principal, input: Resolution) -> Result<Doubt, ApiError> {
    let (kind, hash) = match (input.outcome, input.tx_hash) {
        (Finding::Settled, Some(typed)) => {
            (RemarkKind::Settled, Some(lookup::transaction("txHash", &typed)?))
        }
        (Finding::Settled, None) => {
            return Err(ApiError::invalid("txHash: give the transaction that paid"));
        }
        (_, Some(_)) => return Err(ApiError::invalid("txHash: give it only if the money moved")),
        (Finding::Refused, None) => (RemarkKind::Refused, None),
        (Finding::Closed, None) => (RemarkKind::Closed, None),
    };
    let note = input.note.map(|note| text::line("note", &note, MAX_NOTE_BYTES)).transpose()?;
    if kind == RemarkKind::Closed && note.is_none() {
        return Err(ApiError::invalid("note: say how it was made good, or why it is given up"));
    }
    let missing = || ApiError::not_found("settlement");
    let claim =
        flow.store.get(input.id.parse().map_err(|_| missing())?).await?.ok_or_else(missing)?;
    let (peers, detail) = (&flow.context.peers, note.unwrap_or_default());
    let key = peers
        .iam
        .find_key(FindKeyRequest { org: caller.org, key_id: caller.key_id.clone() })
        .await?;
    let remark = Remark {
        settlement: claim.id,
        kind,
        actor: format!("{} ({})", key.name, caller.key_id),
        detail: detail.clone(),
        created_ms: flow.now().wall_ms,
    };
    let record = NoteRequest {
        kind: format!("x402.doubt.{}", kind.as_str()),
        reference: claim.id.to_string(),
        actor: caller.key_id,
        beneficiary: claim.payee_org.clone(),
        detail,
    };
    let doubt = match kind {
        RemarkKind::Closed => {
            flow.record_closing(&claim, remark).await?;
            Doubt { state: "closed", ..claim.into() }
        }
        _ => flow.record_finding(claim, hash, remark).await?.into(),
    };
    // The remark is the decision's own record, so a failure here must not make it look undone.
    if let Err(outage) = peers.ledger.note(record).await {
        tracing::warn!(
            settlement = doubt.id,
            cause = outage.cause,
            "a decision is missing from the audit trail"
        );
    }
    Ok(doubt)
}
