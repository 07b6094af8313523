//! The price, the payee and the terms of a 402.

use farebox_plane::{Cut, FindWalletRequest, Offer, PriceRequest, Wallet, price_reply::Price};
use farebox_wire::{
    CRAWLER, LEDGER_NETWORK, STRIPE, Usd,
    accept_payment::Rail,
    shares::{self, Share},
    x402::{Requirements, Resource},
};

use crate::{ask::Ask, flow::Flow, stop::Stop};

pub struct Quote {
    pub amount: Usd,
    pub payee: Wallet,
    pub serve_first: bool,
    pub resource: Resource,
    pub accepts: Vec<Requirements>,
    /// The ways to pay that are open now, in the listing's order.
    pub rails: Vec<Rail>,
    /// An x402 payment must echo a signed quote.
    pub signed: bool,
    pub cuts: Vec<Cut>,
}

impl Flow {
    /// The terms for a request, or none if its listing says that it is free.
    pub async fn quote(&self, ask: &Ask) -> Result<Option<Quote>, Stop> {
        let (peers, billed_micros) =
            (&self.context.peers, ask.bill.as_ref().map(|bill| bill.amount_micros));
        if billed_micros == Some(0) {
            return Ok(None);
        }
        let path = ask.http.as_ref().map(|http| http.path.clone());
        let has_input = ask.url.contains('?') || ask.has_body();
        let request = PriceRequest {
            listing: ask.listing.clone(),
            method: ask.method.clone(),
            path,
            has_input,
            billed_micros,
        };
        let offer = match peers.marketplace.price(request).await?.price {
            Some(Price::Priced(offer)) => offer,
            Some(Price::Free(_)) => return Ok(None),
            None => return Err(Stop::refused(404, "not_found", "no such listing")),
        };
        let payee = self.payee(&offer).await?;
        let accepts = self.accepts(&offer, &payee, ask.principal.is_some()).await;
        let rails = self.rails(&offer, accepts.is_ok(), ask.http.is_some());
        // One rail's outage leaves the others open.
        let accepts = if rails.is_empty() { accepts? } else { accepts.unwrap_or_default() };
        let (amount, serve_first, signed) =
            (Usd::from_micros(offer.amount_micros), offer.serve_first, offer.signed_quotes);
        let resource =
            Resource { url: ask.quoted_url().to_owned(), description: offer.description };
        Ok(Some(Quote {
            amount,
            payee,
            serve_first,
            resource,
            accepts,
            rails,
            signed,
            cuts: offer.cuts,
        }))
    }

    /// Every rail but x402 needs a caller that speaks HTTP.
    fn rails(&self, offer: &Offer, takes_x402: bool, over_http: bool) -> Vec<Rail> {
        let (mut rails, mut x402) = (Vec::new(), takes_x402.then_some(Rail::X402));
        for name in &offer.rails {
            match (name.as_str(), &self.stripe) {
                (STRIPE, Some(stripe)) if over_http => rails.extend(
                    [Rail::Mpp].into_iter().chain(stripe.config.direct.then_some(Rail::Stripe)),
                ),
                (CRAWLER, _) if over_http => rails.push(Rail::Crawler),
                (STRIPE | CRAWLER, _) => {}
                _ => rails.extend(x402.take()),
            }
        }
        rails.extend(x402);
        rails
    }

    pub async fn payee(&self, offer: &Offer) -> Result<Wallet, Stop> {
        let wallet = self
            .context
            .peers
            .wallets
            .find_wallet(FindWalletRequest { id: offer.wallet.clone() })
            .await?
            .wallet;
        wallet
            .filter(|wallet| wallet.org == offer.org)
            .ok_or_else(|| unpayable("the listing's wallet no longer exists"))
    }

    /// The ways to pay an offer by x402. Having none is an error.
    pub async fn accepts(
        &self,
        offer: &Offer,
        payee: &Wallet,
        keyed: bool,
    ) -> Result<Vec<Requirements>, Stop> {
        let (mut accepts, mut why_none) = (Vec::new(), None);
        let flow = if offer.serve_first { "authorization" } else { "upfront" };
        for backend in &self.backends {
            if offer.rails.is_empty() || offer.rails.iter().any(|rail| rail == backend.network()) {
                match backend.terms(Usd::from_micros(offer.amount_micros), payee).await {
                    Ok(terms) => accepts.extend(terms),
                    Err(outage) => why_none = Some(outage.into()),
                }
            }
        }
        if accepts.is_empty() {
            return Err(
                why_none.unwrap_or_else(|| unpayable("none of the listing's rails is set up"))
            );
        }
        for terms in &mut accepts {
            terms.extra.insert("paymentFlow".into(), flow.into());
        }
        // Clients take the first entry that they can pay, and the ledger suits those with a key.
        accepts.sort_by_key(|terms| (terms.network == LEDGER_NETWORK) != keyed);
        Ok(accepts)
    }
}

fn unpayable(why: &str) -> Stop {
    Stop::refused(503, "unknown_payee", why).retry_after(60)
}

impl Quote {
    /// A transfer on a chain goes straight to the payee, so nothing can be taken from it.
    pub fn shares(&self, ask: &Ask, network: &str) -> Vec<Share> {
        match ask.bill.as_ref().and_then(|bill| bill.beneficiary.clone()) {
            _ if network != LEDGER_NETWORK && network != STRIPE => Vec::new(),
            Some(org) => vec![Share { org, micros: self.amount.micros(), fee: false }],
            None => shares::divide(
                self.amount,
                self.cuts.iter().map(|cut| (cut.org.clone(), cut.basis_points, cut.fee)),
            ),
        }
    }

    pub fn cents(&self) -> Result<u64, Stop> {
        self.amount.card_cents().ok_or_else(|| unpayable("a card cannot pay this price"))
    }
}
