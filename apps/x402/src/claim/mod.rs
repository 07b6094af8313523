//! What a payment is: the request that brings it, the claim that stores it, and every change of
//! its state. Nothing here does I/O.
//!
//! Dialects, schemes and backends do not use each other, so the types that they exchange are here.

pub mod budget;
pub mod credential;
pub mod error;
pub mod evidence;
pub mod fingerprint;
pub mod quote;
pub mod receipt;
pub mod redirect;
pub mod refund;
pub mod remark;
pub mod request;
pub mod seal;
pub mod state;
pub mod upto;

use std::{borrow::Cow, ops::Deref, sync::Arc};

use farebox_wire::{
    LEDGER_NETWORK, STRIPE, SettlementId, Usd, shares::Share, x402::SettleResponse,
};

use self::{
    state::{PaymentState, Progress},
    upto::Upto,
};

/// A stored payment. It holds all that is needed to finish it, with no second look at its listing.
/// It dereferences to its [`Frozen`] part, which its clones share.
#[derive(Clone, PartialEq, Eq)]
pub struct Claim {
    pub frozen: Arc<Frozen>,
    pub progress: Progress,
}

impl Deref for Claim {
    type Target = Frozen;

    fn deref(&self) -> &Frozen {
        &self.frozen
    }
}

/// What a claim fixes for good.
#[derive(Clone, PartialEq, Eq)]
pub struct Frozen {
    pub id: SettlementId,
    /// A hash of the signed credential.
    pub credential: [u8; 32],
    /// A hash of the request that it pays for.
    pub fingerprint: [u8; 32],
    pub signer: String,
    pub nonce: String,
    /// The org that pays.
    pub payer: Option<String>,
    pub api_key_id: Option<String>,
    /// The address that is paid.
    pub payee: String,
    /// The ledger subject of the payee's wallet.
    pub payee_org: String,
    /// The most that the payer has authorised.
    pub amount: Usd,
    pub network: String,
    pub backend: String,
    pub listing: String,
    /// The URL, without its query.
    pub resource: String,
    /// A hash of the buyer's idempotency key.
    pub idempotency_key: Option<[u8; 32]>,
    /// Set when this claim takes the key: one more than the key's last holder.
    pub key_turn: Option<u32>,
    /// The earlier payment that was served in place of charging this one.
    pub covered_by: Option<SettlementId>,
    /// A hash of the nonce of the signed quote that it spends.
    pub quote: Option<[u8; 32]>,
    /// What the metering app records for it, which is then its delivery.
    pub bill: Option<String>,
    /// The fee and the splits, unless `upto` has them.
    pub shares: Vec<Share>,
    /// Set if the seller states the charge, so that it can be less than `amount`.
    pub upto: Option<Upto>,
    /// Set if it buys a pass, or is served from one.
    pub pass: Option<Pass>,
    /// Its listing asked for signed receipts.
    pub signs_receipt: bool,
    pub created_ms: i64,
    /// When the credential stops being valid by itself.
    pub expires_ms: i64,
    /// What the backend needs to move the money, in a form of its own. It can hold the signature,
    /// and is kept only while the claim is open.
    pub evidence: Option<String>,
}

/// A listing that is open to a signer for a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pass {
    /// From the claim's settlement or, if it is served from an earlier one's pass, from its creation.
    pub life_ms: i64,
    /// Set if this claim buys it: one more than that of the signer's last pass to the listing.
    pub turn: Option<u32>,
}

impl Claim {
    /// What the payer was charged, or is to be. Until a seller has said, it is the maximum.
    pub fn charge(&self) -> Usd {
        self.progress.captured.or(self.progress.due).unwrap_or(self.amount)
    }

    /// The fee and the splits of its charge.
    pub fn shares(&self) -> Cow<'_, [Share]> {
        match &self.upto {
            Some(upto) => upto.shares(self.charge()).into(),
            None => self.frozen.shares.as_slice().into(),
        }
    }

    /// Whether it is for a maximum, and its seller has yet to state the charge.
    pub fn awaits_charge(&self) -> bool {
        let progress = &self.progress;
        self.upto.is_some() && progress.due.is_none() && progress.payment == PaymentState::Unsent
    }

    /// Whether the ledger has its maximum set aside while its payment is in this state.
    pub(crate) fn is_reserved_while(&self, payment: PaymentState) -> bool {
        let is_undecided = matches!(payment, PaymentState::Unsent | PaymentState::Dispatched);
        is_undecided && self.upto.is_some() && self.network == LEDGER_NETWORK
    }

    /// When its pass ends, if it has one that is paid for.
    pub fn pass_ends_ms(&self) -> Option<i64> {
        let since_ms = self.covered_by.map(|_| self.created_ms).or(self.progress.settled_ms);
        Some(since_ms? + self.pass?.life_ms)
    }

    /// Whether its money passes through the ledger, which holds it until it is delivered.
    pub(crate) fn is_on_ledger(&self) -> bool {
        [LEDGER_NETWORK, STRIPE].contains(&self.network.as_str())
    }

    pub(crate) fn is_top_up(&self) -> bool {
        let record = self.bill.as_ref().and_then(|bill| bill.parse::<serde_json::Value>().ok());
        record.is_some_and(|record| record["buys"] == "top_up")
    }

    /// What a receipt calls its transfer: the transaction, or else its own id.
    pub(crate) fn transaction(&self) -> String {
        self.progress.tx_hash.clone().unwrap_or_else(|| self.id.to_string())
    }

    /// The JSON for `PAYMENT-RESPONSE`, or nothing until the money has moved.
    pub(crate) fn payment_response(&self) -> String {
        if self.progress.response.is_some() || self.progress.settled_ms.is_none() {
            return self.progress.response.clone().unwrap_or_default();
        }
        let transaction =
            if self.charge() == Usd::ZERO { String::new() } else { self.transaction() };
        let amount = Some(self.charge().micros().to_string());
        self.response(SettleResponse {
            success: true,
            transaction,
            amount,
            ..SettleResponse::default()
        })
    }

    /// The JSON for `PAYMENT-RESPONSE`, when the backend has refused.
    pub(crate) fn refusal_response(&self, reason: &str) -> String {
        self.response(SettleResponse {
            error_reason: Some(reason.to_owned()),
            ..SettleResponse::default()
        })
    }

    fn response(&self, outcome: SettleResponse) -> String {
        let response = SettleResponse {
            payer: Some(self.signer.clone()),
            network: self.network.clone(),
            ..outcome
        };
        serde_json::to_string(&response).unwrap_or_default()
    }
}
