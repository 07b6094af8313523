//! `POST /v1/x402/settlements/{id}/refunds`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{ApiError, Principal, ids, operation::Operation, text};
use farebox_plane::{FindOrgRequest, NoteRequest};
use farebox_wire::Usd;
use serde::Deserialize;
use utoipa::ToSchema;

use super::receipts::settled_claim;
use crate::{
    claim::{
        receipt::ReceiptView,
        refund::{Refund, RefundState},
    },
    flow::Flow,
};

const MAX_TEXT_BYTES: usize = 128;

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::POST, "/v1/x402/settlements/{id}/refunds", create)
        .command("x402 refunds create", "Refund a payment that you were paid, whole or in part")
        .fails(402, "Your balance does not cover it, or Stripe refuses it.")
        .fails(409, "It is more than is left, the ref has another amount, or the payment cannot be refunded now.")
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"id": "", "amount": "0.004", "ref": "ticket-88"}))]
struct RefundInput {
    /// The settlement id.
    id: String,
    /// US dollars.
    amount: Usd,
    /// Your own id for the refund. Sending it again refunds nothing more.
    r#ref: String,
    /// For a payment on a chain: your transaction that sent the amount back.
    tx_hash: Option<String>,
}

async fn create(
    flow: Arc<Flow>,
    caller: Principal,
    input: RefundInput,
) -> Result<ReceiptView, ApiError> {
    let claim = settled_claim(&flow, &input.id).await?;
    let is_for_payee = claim.payee_org != caller.org
        && caller.super_admin
        && is_suspended(&flow, &claim.payee_org).await?;
    if claim.payee_org != caller.org && !is_for_payee {
        let paid_it = claim.payer.as_ref() == Some(&caller.org);
        return Err(if paid_it {
            ApiError::forbidden("only its payee can refund a payment")
        } else {
            ApiError::not_found("settlement")
        });
    }
    if input.amount == Usd::ZERO {
        return Err(ApiError::invalid("amount: must be more than 0"));
    }
    let tx_hash =
        input.tx_hash.map(|hash| text::line("txHash", &hash, MAX_TEXT_BYTES)).transpose()?;
    let refund = Refund {
        id: ids::new_id("rfd"),
        settlement: claim.id,
        reference: text::line("ref", &input.r#ref, MAX_TEXT_BYTES)?,
        amount: input.amount,
        state: RefundState::Pending,
        tx_hash: tx_hash
            .map(|hash| if hash.starts_with("0x") { hash.to_lowercase() } else { hash }),
        created_ms: flow.now().wall_ms,
        lease_until_ms: 0,
    };
    if is_for_payee {
        let note = NoteRequest {
            kind: "x402.refund.ordered".into(),
            reference: claim.id.to_string(),
            actor: caller.key_id,
            beneficiary: claim.payee_org.clone(),
            detail: format!("{} USD", refund.amount),
        };
        flow.context.peers.ledger.note(note).await?;
    }
    flow.refund(claim, refund).await?;
    let claim = settled_claim(&flow, &input.id).await?;
    let refunds = flow.store.refunds(claim.id).await?;
    Ok(ReceiptView::in_full(claim, refunds, true))
}

/// The operator can refund in the place of such an org, out of its balance.
async fn is_suspended(flow: &Flow, org: &str) -> Result<bool, ApiError> {
    Ok(flow.context.peers.iam.find_org(FindOrgRequest { org: org.to_owned() }).await?.suspended)
}
