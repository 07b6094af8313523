//! The price, the payee and the terms of a 402.

use std::sync::LazyLock;

use farebox_plane::{
    FindWalletRequest, Offer, PriceRequest, Wallet,
    price_reply::Price,
    rail::{Challenge, Outcome},
};
use farebox_wire::{
    LEDGER_NETWORK, Usd,
    x402::{self, Requirements, Resource, identifier},
};
use serde::Serialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    ask::Ask,
    flow::Flow,
    stop::{Invalid, Stop},
};

const USUAL_CHALLENGE_BYTES: usize = 1024;

/// What every challenge offers.
pub static EXTENSIONS: LazyLock<Map<String, Value>> = LazyLock::new(|| {
    [(identifier::NAME.to_owned(), identifier::declaration())].into_iter().collect()
});
static EXTENSIONS_JSON: LazyLock<Box<RawValue>> =
    LazyLock::new(|| serde_json::value::to_raw_value(&*EXTENSIONS).unwrap_or_default());

/// [`x402::PaymentRequired`], from parts that need not be copied or written again.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Required<'a> {
    x402_version: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    resource: &'a Resource,
    accepts: &'a [Requirements],
    extensions: &'a RawValue,
}

pub struct Quote {
    pub amount: Usd,
    pub payee: Wallet,
    pub serve_first: bool,
    pub resource: Resource,
    pub accepts: Vec<Requirements>,
}

impl Flow {
    /// The terms for a request, or none if its listing says that it is free.
    pub async fn quote(&self, ask: &Ask) -> Result<Option<Quote>, Stop> {
        let peers = &self.context.peers;
        let request = PriceRequest { listing: ask.listing.clone(), method: ask.method.clone() };
        let offer = match peers.marketplace.price(request).await?.price {
            Some(Price::Priced(offer)) => offer,
            Some(Price::Free(_)) => return Ok(None),
            None => return Err(Stop::refused(404, "not_found", "no such listing")),
        };
        let (payee, accepts) = self.accepts(&offer, ask.principal.is_some()).await?;
        let amount = Usd::from_micros(offer.amount_micros);
        let resource = Resource { url: ask.url.clone(), description: offer.description };
        Ok(Some(Quote { amount, payee, serve_first: offer.serve_first, resource, accepts }))
    }

    /// An offer's payee, and the ways to pay it.
    pub async fn accepts(
        &self,
        offer: &Offer,
        keyed: bool,
    ) -> Result<(Wallet, Vec<Requirements>), Stop> {
        let request = FindWalletRequest { id: offer.wallet.clone() };
        let wallet = self.context.peers.wallets.find_wallet(request).await?.wallet;
        let payee = wallet.filter(|wallet| wallet.org == offer.org);
        let payee = payee.ok_or_else(|| unpayable("the listing's wallet no longer exists"))?;
        let (mut accepts, mut why_none) = (Vec::new(), None);
        let flow = if offer.serve_first { "authorization" } else { "upfront" };
        for backend in &self.backends {
            if offer.rails.is_empty() || offer.rails.iter().any(|rail| rail == backend.network()) {
                match backend.terms(Usd::from_micros(offer.amount_micros), &payee).await {
                    Ok(terms) => accepts.extend(terms),
                    // One rail's outage leaves the others open.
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
        Ok((payee, accepts))
    }
}

fn unpayable(why: &str) -> Stop {
    Stop::refused(503, "unknown_payee", why).retry_after(60)
}

impl Quote {
    /// The 402 for a request with no payment, or with an `invalid` one.
    pub fn challenge(self, invalid: Option<Invalid>) -> Outcome {
        let required = Required {
            x402_version: x402::VERSION,
            error: invalid.as_ref().map(|invalid| invalid.reason.as_str()),
            resource: &self.resource,
            accepts: &self.accepts,
            extensions: &EXTENSIONS_JSON,
        };
        let mut json = Vec::with_capacity(USUAL_CHALLENGE_BYTES);
        let _ = serde_json::to_writer(&mut json, &required);
        let payment_required = String::from_utf8(json).unwrap_or_default();
        Outcome::Challenge(match invalid {
            Some(Invalid { reason, message, payment_response }) => {
                Challenge { reason, message: message.into(), payment_required, payment_response }
            }
            None => Challenge {
                reason: "payment_required".into(),
                message: format!(
                    "this costs {} USD; the terms are in PAYMENT-REQUIRED",
                    self.amount
                ),
                payment_required,
                payment_response: None,
            },
        })
    }
}
