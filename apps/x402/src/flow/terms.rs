//! The terms of a 402. They are rendered once, and kept for as long as all that they state holds.

use std::sync::Arc;

use farebox_plane::{Offer, Wallet};
use farebox_wire::{Usd, x402::Requirements};
use foldhash::HashMap;
use parking_lot::RwLock;

use super::Flow;
use crate::{
    backend::Backend,
    claim::{
        error::FlowError,
        quote::{Accepts, Destination},
    },
};

const MAX_RENDERED: usize = 4096;

/// All that terms are made from. It is found afresh for each request, so none can be out of date.
#[derive(PartialEq, Eq, Hash)]
struct Basis {
    amount_micros: u64,
    is_maximum: bool,
    serve_first: bool,
    /// Each backend that is open, by its place among the registered ones, in the order to show.
    destinations: Vec<(usize, Destination)>,
}

#[derive(Default)]
pub struct RenderedTerms(RwLock<HashMap<Basis, Arc<Accepts>>>);

impl Flow {
    /// The entries of `accepts` for an offer. Having none is an error.
    pub async fn accepts(
        &self,
        offer: &Offer,
        payee: &Wallet,
        keyed: bool,
    ) -> Result<Arc<Accepts>, FlowError> {
        let (backends, mut destinations, mut why_none) = (&self.ways.backends, Vec::new(), None);
        for (place, backend) in backends.iter().enumerate() {
            if offer.rails.is_empty() || offer.rails.iter().any(|it| it == backend.network()) {
                match backend.destination(payee, offer.is_maximum).await {
                    Ok(to) => destinations.extend(to.map(|to| (place, to))),
                    Err(outage) => why_none = Some(outage.into()),
                }
            }
        }
        // Clients take the first entry that they can pay, and a caller with a key has a balance here.
        destinations.sort_by_key(|(place, _)| backends[*place].abilities().is_local != keyed);
        let Offer { amount_micros, is_maximum, serve_first, .. } = *offer;
        let accepts = self.render(Basis { amount_micros, is_maximum, serve_first, destinations });
        if accepts.terms.is_empty() {
            return Err(why_none
                .unwrap_or_else(|| FlowError::unpayable("none of the listing's rails is set up")));
        }
        Ok(accepts)
    }

    fn render(&self, basis: Basis) -> Arc<Accepts> {
        if let Some(known) = self.rendered.0.read().get(&basis) {
            return known.clone();
        }
        let terms = basis
            .destinations
            .iter()
            .filter_map(|(place, to)| self.terms(&*self.ways.backends[*place], &basis, to));
        let accepts = Arc::new(Accepts::new(terms.collect()));
        let mut rendered = self.rendered.0.write();
        if rendered.len() >= MAX_RENDERED {
            rendered.clear();
        }
        rendered.insert(basis, accepts.clone());
        accepts
    }

    /// The terms of the backend's first scheme that has any.
    fn terms(
        &self,
        backend: &dyn Backend,
        basis: &Basis,
        to: &Destination,
    ) -> Option<Requirements> {
        let (names, amount) = (backend.abilities().schemes, Usd::from_micros(basis.amount_micros));
        let mut schemes = self.ways.schemes.iter().filter(|scheme| {
            names.contains(&scheme.name()) && scheme.states_maximums() == basis.is_maximum
        });
        let mut terms = schemes.find_map(|scheme| scheme.terms(backend.network(), amount, to))?;
        let flow = if basis.serve_first { "authorization" } else { "upfront" };
        terms.extra.insert("paymentFlow".into(), flow.into());
        Some(terms)
    }
}
