//! What a claim means for the ledger.

use farebox_ledger::money::{Funding, State, Transfer};
use farebox_wire::{LEDGER_NETWORK, Usd};

use crate::claim::{Claim, evidence::BY_TOKEN, state::PaymentState};

/// The claim's transfer and the state that it must have, if it must have one by now.
pub fn implied_by(claim: &Claim) -> Option<(Transfer, State)> {
    let state = match claim.progress.payment {
        _ if !claim.is_on_ledger() || claim.charge() == Usd::ZERO => return None,
        PaymentState::Settled => State::Pending,
        PaymentState::Cleared => State::Posted,
        PaymentState::Voiding | PaymentState::Voided => State::Voided,
        _ => return None,
    };
    let (funding, payer) = match claim.evidence.as_deref() {
        _ if claim.network != LEDGER_NETWORK => (Funding::Outside, claim.backend.clone()),
        Some(BY_TOKEN) => (Funding::Token, claim.payer.clone().unwrap_or_default()),
        _ => (Funding::Balance, claim.payer.clone().unwrap_or_default()),
    };
    let transfer = Transfer {
        id: claim.id,
        payer,
        payee: claim.payee_org.clone(),
        amount: claim.charge(),
        listing: claim.listing.clone(),
        created_ms: claim.progress.settled_ms.unwrap_or(claim.created_ms),
        funding,
        shares: claim.shares().into_owned(),
    };
    Some((transfer, state))
}
