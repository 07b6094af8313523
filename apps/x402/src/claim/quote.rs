//! What one request costs, and where it can be paid.

use std::sync::Arc;

use farebox_plane::{Advert, Cut, Wallet};
use farebox_wire::{
    Usd, payment_auth,
    x402::{
        Requirements, Resource,
        bazaar::{self, Call},
    },
};
use serde_json::{Value, value::RawValue};

use super::error::FlowError;

/// A listing's price for one request, with its payee and its terms.
pub struct Quote {
    pub amount: Usd,
    /// The seller states the charge after serving, and `amount` is the most that it can be.
    pub is_maximum: bool,
    /// How long a payment opens the listing to its signer, if it does.
    pub access_ms: Option<i64>,
    /// Its passes count, even if it sells no more of them.
    pub honours_passes: bool,
    /// It sells nothing more. Its terms are stated only so that a pass can be shown.
    pub is_closed: bool,
    pub payee: Wallet,
    pub serve_first: bool,
    pub resource: Resource,
    /// The terms of each backend that is open now, and that has a scheme with terms.
    pub accepts: Arc<Accepts>,
    /// The listing's `rails`, in its order.
    pub rails: Vec<String>,
    /// An x402 payment must echo a signed quote.
    pub signed: bool,
    pub signs_receipts: bool,
    pub cuts: Vec<Cut>,
    pub advert: Option<Box<Advert>>,
}

/// The `accepts` of a challenge.
pub struct Accepts {
    pub terms: Vec<Requirements>,
    /// `terms`, rendered.
    pub json: Box<RawValue>,
    /// Each of `terms` as the `request` of Payment authentication, if it can be one.
    pub requests: Vec<Option<String>>,
}

impl Accepts {
    pub fn new(terms: Vec<Requirements>) -> Self {
        let requests = terms.iter().map(payment_auth::evm::request).collect();
        Self { json: serde_json::value::to_raw_value(&terms).unwrap_or_default(), requests, terms }
    }

    pub fn on(&self, network: &str) -> Option<&Requirements> {
        self.terms.iter().find(|terms| terms.network == network)
    }
}

/// Where a backend takes a payee's money.
#[derive(PartialEq, Eq, Hash)]
pub struct Destination {
    pub asset: String,
    pub pay_to: String,
    /// What else a client must know in order to sign.
    pub extra: Vec<(&'static str, String)>,
}

impl Quote {
    /// The position of a name in the listing's `rails`.
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.rails.iter().position(|rail| rail == name)
    }

    pub fn cents(&self) -> Result<u64, FlowError> {
        self.amount.card_cents().ok_or_else(|| FlowError::unpayable("a card cannot pay this price"))
    }
}

/// The `bazaar` extension for a listing that is called with `method`, unless it is a tool.
pub fn bazaar_of(advert: &Advert, method: &str) -> Value {
    let call = advert.tool.as_deref().map_or(Call::Http { method }, |name| Call::Tool { name });
    let read = |json: &Option<String>| json.as_ref()?.parse().ok();
    bazaar::declaration(call, read(&advert.input_schema), read(&advert.output_example))
}
