//! The price, the payee and the terms of a 402.

use farebox_plane::{FindWalletRequest, Offer, PriceRequest, Wallet, price_reply::Price};
use farebox_wire::{
    Usd,
    x402::{Requirements, Resource},
};

use super::Flow;
use crate::{
    backend::Backend,
    claim::{
        error::FlowError,
        quote::{Destination, Quote},
        request::PaymentRequest,
    },
};

impl Flow {
    /// The terms for a request, or none if its listing says that it is free.
    pub async fn quote(&self, request: &PaymentRequest) -> Result<Option<Quote>, FlowError> {
        let (peers, billed_micros) =
            (&self.context.peers, request.bill.as_ref().map(|bill| bill.amount_micros));
        if billed_micros == Some(0) {
            return Ok(None);
        }
        let path = request.http.as_ref().map(|http| http.path.clone());
        let has_input = request.url.contains('?') || request.has_body();
        let asked = PriceRequest {
            listing: request.listing.clone(),
            method: request.method.clone(),
            path,
            has_input,
            billed_micros,
        };
        let offer = match peers.marketplace.price(asked).await?.price {
            Some(Price::Priced(offer)) => offer,
            Some(Price::Free(_)) => return Ok(None),
            None => return Err(FlowError::refused(404, "not_found", "no such listing")),
        };
        let payee = self.payee(&offer).await?;
        let accepts = self.accepts(&offer, &payee, request.principal.is_some()).await;
        let why_none = accepts.as_ref().err().cloned();
        let quote = Quote {
            amount: Usd::from_micros(offer.amount_micros),
            payee,
            serve_first: offer.serve_first,
            resource: Resource {
                url: request.quoted_url().to_owned(),
                description: offer.description,
            },
            accepts: accepts.unwrap_or_default(),
            rails: offer.rails,
            signed: offer.signed_quotes,
            cuts: offer.cuts,
        };
        // A dialect that needs no terms can still pay.
        match why_none {
            Some(error) if self.ways.dialects.offered(request, &quote).is_empty() => Err(error),
            _ => Ok(Some(quote)),
        }
    }

    pub async fn payee(&self, offer: &Offer) -> Result<Wallet, FlowError> {
        let wallet = self
            .context
            .peers
            .wallets
            .find_wallet(FindWalletRequest { id: offer.wallet.clone() })
            .await?
            .wallet;
        wallet
            .filter(|wallet| wallet.org == offer.org)
            .ok_or_else(|| FlowError::unpayable("the listing's wallet no longer exists"))
    }

    /// The entries of `accepts` for an offer. Having none is an error.
    pub async fn accepts(
        &self,
        offer: &Offer,
        payee: &Wallet,
        keyed: bool,
    ) -> Result<Vec<Requirements>, FlowError> {
        let (mut accepts, mut why_none) = (Vec::new(), None);
        let is_listed =
            |network| offer.rails.is_empty() || offer.rails.iter().any(|it| it == network);
        for backend in self.ways.backends.iter().filter(|backend| is_listed(backend.network())) {
            match backend.destination(payee).await {
                Ok(to) => accepts.extend(to.and_then(|to| self.terms(&**backend, offer, &to))),
                Err(outage) => why_none = Some(outage.into()),
            }
        }
        if accepts.is_empty() {
            return Err(why_none
                .unwrap_or_else(|| FlowError::unpayable("none of the listing's rails is set up")));
        }
        // Clients take the first entry that they can pay, and a caller with a key has a balance here.
        let is_local =
            |network: &str| self.ways.backend(network).is_ok_and(|it| it.abilities().is_local);
        accepts.sort_by_key(|terms| is_local(&terms.network) != keyed);
        Ok(accepts)
    }

    /// The terms of the backend's first scheme that has any.
    fn terms(
        &self,
        backend: &dyn Backend,
        offer: &Offer,
        to: &Destination,
    ) -> Option<Requirements> {
        let (names, amount) = (backend.abilities().schemes, Usd::from_micros(offer.amount_micros));
        let mut schemes = self.ways.schemes.iter().filter(|scheme| names.contains(&scheme.name()));
        let mut terms = schemes.find_map(|scheme| scheme.terms(backend.network(), amount, to))?;
        let flow = if offer.serve_first { "authorization" } else { "upfront" };
        terms.extra.insert("paymentFlow".into(), flow.into());
        Some(terms)
    }
}
