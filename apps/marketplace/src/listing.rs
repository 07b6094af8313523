//! A listing, and the price that it puts on a request.

use std::collections::BTreeMap;

use farebox_plane::{Empty, Offer, Upstream, price_reply::Price};
use farebox_wire::Usd;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone)]
pub struct Listing {
    pub id: String,
    pub org: String,
    /// Counts edits, so that two at once cannot undo each other.
    pub version: u32,
    pub deleted: bool,
    pub created_ms: i64,
    pub updated_ms: i64,
    pub terms: Terms,
}

/// What the publisher chose. This is a stored format: a new field needs a default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    pub name: String,
    pub kind: Kind,
    pub description: Option<String>,
    pub price: Usd,
    pub method_prices: BTreeMap<String, Usd>,
    pub wallet: String,
    pub upstream: Option<String>,
    pub secret_header: Option<SecretHeader>,
    pub rails: Vec<String>,
    pub flow: Flow,
}

/// What a listing sells.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ListingKind)]
pub enum Kind {
    #[default]
    Route,
}

/// Whether money moves before the resource is served.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    #[default]
    Upfront,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SecretHeader {
    pub name: String,
    pub value: String,
}

impl Listing {
    /// Methods match in any case, since many servers read `post` as `POST`. `HEAD` costs what
    /// `GET` does, since it runs the same handler.
    pub fn price(&self, method: &str) -> Price {
        let method = method.to_ascii_uppercase();
        let method = if method == "HEAD" { "GET" } else { &method };
        match *self.terms.method_prices.get(method).unwrap_or(&self.terms.price) {
            Usd::ZERO => Price::Free(Empty {}),
            amount => Price::Priced(Offer {
                amount_micros: amount.micros(),
                org: self.org.clone(),
                wallet: self.terms.wallet.clone(),
                description: self.terms.description.clone(),
                rails: self.terms.rails.clone(),
            }),
        }
    }

    pub fn upstream(&self) -> Option<Upstream> {
        let secret = self.terms.secret_header.clone();
        Some(Upstream {
            url: self.terms.upstream.clone()?,
            secret_header: secret
                .map(|SecretHeader { name, value }| farebox_plane::SecretHeader { name, value }),
        })
    }
}
