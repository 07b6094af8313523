//! On SQLite, a copy of the open claims. A payment in flight is read several times, and its rows are on pages
//! that every commit changes, so no reader could keep them cached.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Bound,
};

use farebox_wire::SettlementId;

use crate::claim::Claim;

/// The end of the signer's address, and the claim.
type Place = ([u8; 8], SettlementId);

/// It changes only after a commit, and in their order.
#[derive(Default)]
pub struct Open {
    claims: HashMap<SettlementId, Claim>,
    order: BTreeSet<Place>,
}

fn place(signer: &str, id: SettlementId) -> Place {
    (signer.as_bytes().last_chunk().copied().unwrap_or_default(), id)
}

impl Open {
    pub fn get(&self, id: SettlementId) -> Option<&Claim> {
        self.claims.get(&id)
    }

    /// Takes in a claim as it now stands.
    pub fn put(&mut self, claim: Claim) {
        let place = place(&claim.signer, claim.id);
        if !claim.progress.is_open() {
            self.claims.remove(&claim.id);
            self.order.remove(&place);
        } else if self.claims.insert(claim.id, claim).is_none() {
            self.order.insert(place);
        }
    }

    pub fn of_signer<'a>(&'a self, signer: &'a str) -> impl Iterator<Item = &'a Claim> {
        let [first, last] = [0, u8::MAX].map(|byte| place(signer, SettlementId([byte; 32])));
        self.at(self.order.range(first..=last)).filter(move |claim| claim.signer == signer)
    }

    pub fn after(&self, claim: Option<&Claim>) -> impl Iterator<Item = &Claim> {
        let start =
            claim.map_or(Bound::Unbounded, |claim| Bound::Excluded(place(&claim.signer, claim.id)));
        self.at(self.order.range((start, Bound::Unbounded)))
    }

    fn at<'a>(
        &'a self,
        places: impl Iterator<Item = &'a Place>,
    ) -> impl Iterator<Item = &'a Claim> {
        places.filter_map(|(.., id)| self.claims.get(id))
    }
}
