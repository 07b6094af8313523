//! A copy of the open claims. A payment in flight is read several times, and its rows are on pages
//! that every commit changes, so no reader could keep them cached.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
};

use farebox_wire::SettlementId;

use crate::{claim::Claim, state::Progress};

/// A request's fingerprint, the end of the signer's address, and the claim.
type Place = ([u8; 32], [u8; 8], SettlementId);

/// It changes only after a commit, and in their order.
#[derive(Default)]
pub struct Open {
    /// Each with its `seq`.
    claims: HashMap<SettlementId, (i64, Claim)>,
    order: BTreeSet<Place>,
}

fn place(signer: &str, fingerprint: [u8; 32], id: SettlementId) -> Place {
    (fingerprint, signer.as_bytes().last_chunk().copied().unwrap_or_default(), id)
}

impl Open {
    pub fn get(&self, id: SettlementId) -> Option<&(i64, Claim)> {
        self.claims.get(&id)
    }

    pub fn insert(&mut self, seq: i64, claim: Claim) {
        if claim.progress.is_open() {
            self.order.insert(place(&claim.signer, claim.fingerprint, claim.id));
            self.claims.insert(claim.id, (seq, claim));
        }
    }

    pub fn update(&mut self, id: SettlementId, progress: Progress) {
        if progress.is_open() {
            self.claims.entry(id).and_modify(|(_, claim)| claim.progress = progress);
        } else if let Some((_, claim)) = self.claims.remove(&id) {
            self.order.remove(&place(&claim.signer, claim.fingerprint, id));
        }
    }

    pub fn of_request<'a>(
        &'a self,
        signer: &'a str,
        fingerprint: [u8; 32],
    ) -> impl Iterator<Item = &'a Claim> {
        let [first, last] =
            [0, u8::MAX].map(|byte| place(signer, fingerprint, SettlementId([byte; 32])));
        self.at(self.order.range(first..=last)).filter(move |claim| claim.signer == signer)
    }

    pub fn after(&self, claim: Option<&Claim>) -> impl Iterator<Item = &Claim> {
        let start = claim.map_or(Bound::Unbounded, |claim| {
            Bound::Excluded(place(&claim.signer, claim.fingerprint, claim.id))
        });
        self.at(self.order.range((start, Bound::Unbounded)))
    }

    fn at<'a>(
        &'a self,
        places: impl Iterator<Item = &'a Place>,
    ) -> impl Iterator<Item = &'a Claim> {
        places.filter_map(|(.., id)| Some(&self.claims.get(id)?.1))
    }
}
