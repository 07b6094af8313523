//! The price and the payee of a request.

use farebox_plane::{FindWalletRequest, Offer, PriceRequest, Wallet, price_reply::Price};
use farebox_wire::{Usd, x402::Resource};

use super::Flow;
use crate::claim::{
    error::FlowError,
    quote::{Accepts, Quote},
    request::PaymentRequest,
};

impl Flow {
    /// The terms for a request, or none if its listing says that it is free.
    pub async fn quote(&self, request: &PaymentRequest) -> Result<Option<Quote>, FlowError> {
        let peers = &self.context.peers;
        let billed_micros =
            request.bill.as_ref().map(|bill| bill.amount_micros).or(request.max_micros);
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
            is_maximum: request.max_micros.is_some(),
        };
        let offer = match peers.marketplace.price(asked).await?.price {
            Some(Price::Priced(offer)) => offer,
            Some(Price::Free(_)) => return Ok(None),
            None => return Err(FlowError::refused(404, "not_found", "no such listing")),
        };
        if offer.is_closed && !offer.honours_passes {
            return Err(FlowError::not_for_sale());
        }
        let payee = self.payee(&offer).await?;
        let accepts = self.accepts(&offer, &payee, request.principal.is_some()).await;
        let why_none = accepts.as_ref().err().cloned();
        let quote = Quote {
            amount: Usd::from_micros(offer.amount_micros),
            is_maximum: offer.is_maximum,
            access_ms: Some(i64::from(offer.access_secs) * 1000).filter(|ms| *ms > 0),
            honours_passes: offer.honours_passes,
            is_closed: offer.is_closed,
            payee,
            serve_first: offer.serve_first,
            resource: Resource {
                url: request.quoted_url().to_owned(),
                description: offer.description,
                tags: offer.advert.as_ref().map(|advert| advert.tags.clone()).unwrap_or_default(),
            },
            accepts: accepts.unwrap_or_else(|_| Accepts::new(Vec::new()).into()),
            rails: offer.rails,
            signed: offer.signed_quotes,
            signs_receipts: offer.signed_receipts,
            cuts: offer.cuts,
            advert: offer.advert,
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
}
