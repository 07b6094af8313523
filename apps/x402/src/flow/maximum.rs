//! Payments for a maximum: the seller serves, states the charge, and only that is taken.

use super::Flow;
use crate::{
    claim::{
        Claim,
        error::FlowError,
        state::{Event, LeaseHolder},
    },
    store::Change,
};

/// How long an answer may last before it is charged.
const MAX_ANSWER_MS: i64 = 720_000;
/// What is left of a credential's life for moving its money.
const SETTLE_MARGIN_MS: i64 = 60_000;

impl Flow {
    /// How long the seller has in which to state the charge. It is 0 if there is none to state.
    pub(super) fn charge_within_ms(&self, claim: &Claim) -> u64 {
        let left_ms = match () {
            () if !claim.awaits_charge() => return 0,
            () if self.is_local(claim) => MAX_ANSWER_MS,
            () => claim.expires_ms - self.now().wall_ms - SETTLE_MARGIN_MS,
        };
        left_ms.clamp(1, MAX_ANSWER_MS) as u64
    }

    /// The claim with its charge, unless it awaits none from this attempt. Nothing is written.
    pub(super) fn charged(
        &self,
        claim: &Claim,
        attempt: u32,
        stated: Option<&str>,
    ) -> Option<Claim> {
        let upto = claim.upto.as_ref().filter(|_| claim.awaits_charge())?;
        let due = stated.and_then(|stated| upto.charge(stated, claim.amount));
        let charged =
            self.after(claim, Event::Charge { attempt, due: due.unwrap_or(claim.amount) }).ok()?;
        if due.is_none() {
            let cause = if stated.is_some() {
                "its charge is not an amount"
            } else {
                "it states no charge"
            };
            tracing::warn!(settlement = %claim.id, listing = claim.listing, cause, "an answer is charged its maximum");
        }
        Some(charged)
    }

    /// Dispatches and settles a claim whose money needs no backend, in the one write that replaces
    /// its `stored` version.
    pub(super) async fn settle_in_store(
        &self,
        stored: u32,
        claim: Claim,
        holder: Option<LeaseHolder>,
        also: Change,
    ) -> Result<Claim, FlowError> {
        let dispatched = self.after(&claim, Event::Dispatch { call: claim.progress.call })?;
        let settle =
            Event::Settle { captured: claim.charge(), tx_hash: None, response: None, holder };
        self.advance_from(stored, dispatched, settle, also).await
    }

    /// Records the delivery of a stream, with its charge. On a chain that is then a debt to collect.
    pub(super) async fn deliver_charged(
        &self,
        stored: u32,
        charged: Claim,
        also: Change,
    ) -> Result<Claim, FlowError> {
        let deliver = Event::Deliver { attempt: charged.progress.attempts };
        match self.needs_no_backend(&charged) {
            true => self.settle_in_store(stored, self.after(&charged, deliver)?, None, also).await,
            false => self.advance_from(stored, charged, deliver, also).await,
        }
    }
}
