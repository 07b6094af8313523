//! What a claim keeps in order to finish its payment on a chain.

use farebox_chain::Sighting;
use farebox_wire::{
    transfer::Transfer,
    x402::{FacilitatorRequest, Requirements},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{backend::MoneyOutcome, claim::Claim};

/// This is a stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Evidence {
    /// The very bytes that `/verify` accepted.
    pub request: String,
    pub verified_payer: Option<String>,
    pub seen: Option<Sighting>,
    /// Whether it was made for our own facilitator, which the config may since have changed.
    pub own: bool,
}

/// A claim's evidence, read.
pub struct ChainPayment {
    pub evidence: Evidence,
    pub terms: Requirements,
    pub transfer: Transfer,
    /// The last transaction that the facilitator has named. It outlives a call that times out.
    pub named: Mutex<Option<String>>,
}

impl ChainPayment {
    pub fn of(claim: &Claim) -> Option<Self> {
        let mut evidence: Evidence = serde_json::from_str(claim.evidence.as_ref()?).ok()?;
        let mut request = FacilitatorRequest::from_json(evidence.request.as_bytes()).ok()?;
        let transfer = Transfer::read(&request.payment_payload).ok()??;
        // A maximum is verified in full, and settled for its charge.
        if claim.upto.is_some() {
            request.payment_requirements.amount = claim.charge().micros().to_string();
            evidence.request = serde_json::to_string(&request).ok()?;
        }
        let transfer = transfer.drawing(&request.payment_requirements).ok()?;
        let named = claim.progress.tx_hash.clone().into();
        Some(Self { evidence, terms: request.payment_requirements, transfer, named })
    }

    /// Adds the named transaction to a doubt. No `outcome` means that the time ran out.
    pub fn conclude(&self, outcome: Option<MoneyOutcome>) -> MoneyOutcome {
        match (outcome, self.named.lock().take()) {
            (None | Some(MoneyOutcome::InDoubt), Some(tx_hash)) => {
                MoneyOutcome::Pending { tx_hash }
            }
            (outcome, _) => outcome.unwrap_or(MoneyOutcome::InDoubt),
        }
    }

    pub fn had_expired(&self, claim: &Claim, wall_ms: i64) -> bool {
        match self.transfer {
            Transfer::Solana(_) => wall_ms > claim.expires_ms,
            Transfer::Evm(_) | Transfer::Permit(_) => {
                self.transfer.check_time(wall_ms.max(claim.created_ms) as u64 / 1000, 0).is_err()
            }
        }
    }
}
