//! A claim as its payer and its payee see it.

use std::sync::Arc;

use farebox_kit::clock::rfc3339;
use farebox_wire::Usd;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Claim,
    refund::Refund,
    state::{DeliveryState, PaymentState},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Refund, example = json!({"ref": "ticket-88", "amount": "0.004", "status": "done", "createdAt": "2026-01-15T09:30:00Z"}))]
struct RefundView {
    r#ref: String,
    amount: Usd,
    /// `done`, or `pending` while its outcome is not known.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tx_hash: Option<String>,
    created_at: String,
}

impl From<Refund> for RefundView {
    fn from(refund: Refund) -> Self {
        Self {
            r#ref: refund.reference,
            amount: refund.amount,
            status: refund.state.as_str(),
            tx_hash: refund.tx_hash,
            created_at: rfc3339(refund.created_ms),
        }
    }
}

/// The record of a payment whose money moved.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Receipt, example = json!({
    "id": "x402_6b1f0c5e9a7d4382b0e4c19f7a25d86e3c90b7a41f5e28d6c3a9f0174be85d2c",
    "resource": "https://pay.example.com/r/lst_8f3a61c2d04b97e5a1f0", "listing": "lst_8f3a61c2d04b97e5a1f0",
    "payer": "org_2c7e9b04a1d35f68e7b2", "from": "0x857b06519E91e3A54538791bDbb0E22373e36b66",
    "payee": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C", "payeeOrg": "org_91d4f07a3be6c2580f4d",
    "amount": "0.01", "nonce": "0x1e7c4b92d05a3f68b7e1c40d9a2f5836e0b4d71c93a85f26d0e7b3149c6a82f5",
    "network": "eip155:36963", "settledVia": "ledger", "status": "settled", "delivery": "delivered",
    "settledAt": "2026-01-15T09:30:00Z",
}))]
pub struct ReceiptView {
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
    /// The most that the payer authorised, if the seller then stated `amount`.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_amount: Option<Usd>,
    /// When the pass that it bought ends, unless it is refunded first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pass_until: Option<String>,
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
    refunds: Option<Vec<RefundView>>,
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
        (PaymentState::Voided, DeliveryState::Failed) => "voided",
        (PaymentState::Voided, _) => "refunded",
        _ if progress.refunded == claim.charge() && claim.charge() > Usd::ZERO => "refunded",
        _ if progress.refunded > Usd::ZERO => "partly_refunded",
        (PaymentState::Owed, _) => "owed",
        _ if progress.settled_ms.is_none() => "unpaid",
        _ => "settled",
    }
}

impl ReceiptView {
    pub fn in_full(claim: Claim, refunds: Vec<Refund>, with_shares: bool) -> Self {
        let share = |share: &farebox_wire::shares::Share| Share {
            kind: if share.fee { "fee" } else { "split" },
            org: share.org.clone(),
            amount: Usd::from_micros(share.micros),
        };
        let shares: Vec<_> = claim.shares().iter().map(share).collect();
        Self {
            shares: Some(shares).filter(|shares| with_shares && !shares.is_empty()),
            refunds: (!refunds.is_empty()).then(|| refunds.into_iter().map(Into::into).collect()),
            ..claim.into()
        }
    }
}

impl From<Claim> for ReceiptView {
    fn from(claim: Claim) -> Self {
        let (status, amount) = (status(&claim), claim.charge());
        let (max_amount, pass_until) =
            (claim.upto.as_ref().map(|_| claim.amount), claim.pass_ends_ms().map(rfc3339));
        let (progress, claim) = (claim.progress, Arc::unwrap_or_clone(claim.frozen));
        Self {
            id: claim.id.to_string(),
            resource: claim.resource,
            listing: claim.listing,
            payer: claim.payer,
            from: claim.signer,
            payee: claim.payee,
            payee_org: claim.payee_org,
            amount,
            max_amount,
            pass_until,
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
                DeliveryState::Delivered | DeliveryState::Redirected => "delivered",
                DeliveryState::Leased => "in_flight",
                DeliveryState::Waiting | DeliveryState::Failed | DeliveryState::Lapsed => {
                    "unserved"
                }
            },
            settled_at: rfc3339(progress.settled_ms.unwrap_or_default()),
        }
    }
}
