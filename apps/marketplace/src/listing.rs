//! A listing, and the price that it puts on a request.

use std::collections::BTreeMap;

use farebox_kit::words;
use farebox_plane::{
    Cut, Empty, Entry, MCP_PATH, Offer, PriceRequest, Upstream, listing_path, price_reply::Price,
};
use farebox_wire::{CRAWLER, STRIPE, Usd, shares::Percent};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{meter::Metered, paths};

#[derive(Clone)]
pub struct Listing {
    pub id: String,
    pub org: String,
    /// Counts edits, so that two at once cannot undo each other.
    pub version: u32,
    pub deleted: bool,
    /// Why the operator has taken it down, if they have.
    pub takedown: Option<String>,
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
    pub private: bool,
    /// Where buyers reach routes behind the publisher's own `Enforce`, or the operator's proxy.
    pub service_url: Option<String>,
    pub tool: Option<Tool>,
    #[serde(default)]
    pub path_prices: BTreeMap<String, Usd>,
    #[serde(default)]
    pub free_paths: Vec<String>,
    #[serde(default)]
    pub signed_quotes: bool,
    #[serde(default)]
    pub metered: Option<Metered>,
    /// What other orgs get of each payment, after the fee.
    #[serde(default)]
    pub splits: BTreeMap<String, Percent>,
    #[serde(default)]
    pub slug: Option<String>,
    #[serde(default)]
    pub pass_authorization: bool,
    #[serde(default)]
    pub pass_cors: bool,
    #[serde(default)]
    pub max_body_bytes: Option<u32>,
    #[serde(default)]
    pub signed_receipts: bool,
    /// A route's. That of a tool is in `tool`.
    #[serde(default)]
    pub input_schema: Option<Value>,
    #[serde(default)]
    pub output_example: Option<Value>,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub scheme: Scheme,
    /// How long a payment opens the listing to its signer. With 0, it buys one request.
    #[serde(default)]
    pub access_seconds: u32,
    /// It has had `access_seconds`, so some buyers may still hold a pass.
    #[serde(default)]
    pub sold_passes: bool,
}

/// The terms that only a tool has.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tool {
    /// What buyers call. It never changes.
    pub name: String,
    /// Its name on the upstream MCP server. An HTTP endpoint has none.
    pub upstream_name: Option<String>,
    pub input_schema: Value,
    #[serde(default)]
    pub about: About,
    /// An import listed it, so it is the one on its server's own endpoint.
    #[serde(default)]
    pub is_imported: bool,
}

/// What a tool's MCP server says of it, besides its description and its arguments.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub title: Option<String>,
    pub annotations: Option<Value>,
    pub output_schema: Option<Value>,
}

/// What a listing sells.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ListingKind)]
pub enum Kind {
    #[default]
    Route,
    Tool,
    Bundle,
    Rpc,
    Model,
    TopUp,
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Route => "route",
            Self::Tool => "tool",
            Self::Bundle => "bundle",
            Self::Rpc => "rpc",
            Self::Model => "model",
            Self::TopUp => "topup",
        }
    }
}

/// Whether money moves before the resource is served.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    #[default]
    Upfront,
    Authorization,
}

/// Whether a price is what is charged, or the most that is.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    #[default]
    Exact,
    Upto,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretHeader {
    pub name: String,
    pub value: String,
}

impl Listing {
    /// None means unlisted. Only the metering app can price its listings, and a debt to one that
    /// has been deleted can still be paid.
    pub fn price(&self, request: &PriceRequest) -> Option<Price> {
        match (request.billed_micros.map(Usd::from_micros), &self.terms.metered) {
            (None, None) if !self.deleted => Some(self.listed_price(request)),
            (Some(amount), Some(_)) => {
                let mut offer = self.offer(amount);
                let takes_cards = !request.is_maximum && amount.card_cents().is_some();
                offer.rails.retain(|rail| rail != STRIPE || takes_cards);
                (offer.is_maximum, offer.serve_first) = (request.is_maximum, request.is_maximum);
                Some(Price::Priced(offer))
            }
            _ => None,
        }
    }

    /// Methods match in any case, since many servers read `post` as `POST`. `HEAD` costs what
    /// `GET` does, since it runs the same handler.
    fn listed_price(&self, request: &PriceRequest) -> Price {
        let (method, path) = (
            request.method.to_ascii_uppercase(),
            request.path.as_deref().and_then(|path| self.below(path)),
        );
        let method = if method == "HEAD" { "GET" } else { &method };
        let Terms { price, method_prices, path_prices, free_paths, rails, .. } = &self.terms;
        let mut amount = *method_prices.get(method).unwrap_or(price);
        if !(path_prices.is_empty() && free_paths.is_empty()) {
            amount = paths::price(path_prices, free_paths, amount, (method, path));
        }
        // Not for an API, whose upstream may answer alike at every path.
        let is_site = !path_prices.is_empty()
            || !free_paths.is_empty()
            || rails.iter().any(|rail| rail == CRAWLER);
        if is_site
            && method == "GET"
            && !request.has_input
            && path.is_some_and(|path| paths::ALWAYS_FREE.contains(&path))
        {
            amount = Usd::ZERO;
        }
        match amount {
            Usd::ZERO => Price::Free(Empty {}),
            amount => Price::Priced(self.offer(amount)),
        }
    }

    /// Behind the publisher's own `Enforce`, a path starts with that of the listing's URL.
    /// None if it does in another spelling, which leaves the rest unknown.
    fn below<'a>(&self, path: &'a str) -> Option<&'a str> {
        let own = self.terms.service_url.as_ref().filter(|_| self.terms.upstream.is_none());
        let own = own.and_then(|url| url.parse::<axum::http::Uri>().ok());
        let prefix = own.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
        match path.strip_prefix(prefix) {
            Some(rest) if prefix.is_empty() || rest.is_empty() || rest.starts_with('/') => {
                Some(rest)
            }
            _ => Some(path).filter(|path| !paths::may_be_below(path, prefix)),
        }
    }

    pub fn offer(&self, amount: Usd) -> Offer {
        Offer {
            amount_micros: amount.micros(),
            org: self.org.clone(),
            wallet: self.terms.wallet.clone(),
            description: self.terms.description.clone(),
            rails: self.terms.rails.clone(),
            serve_first: self.terms.flow == Flow::Authorization
                || self.terms.scheme == Scheme::Upto,
            is_maximum: self.terms.scheme == Scheme::Upto,
            access_secs: self.terms.access_seconds,
            honours_passes: self.terms.sold_passes,
            is_closed: self.takedown.is_some(),
            signed_quotes: self.terms.signed_quotes,
            signed_receipts: self.terms.signed_receipts,
            advert: self.terms.advert().map(Box::new),
            cuts: self
                .terms
                .splits
                .iter()
                .map(|(org, part)| Cut {
                    org: org.clone(),
                    basis_points: part.basis_points(),
                    fee: false,
                })
                .collect(),
        }
    }

    /// Where buyers reach it.
    pub fn url(&self, public_url: &str) -> String {
        if let Some(Metered { name, .. }) = &self.terms.metered {
            let below = match self.terms.kind {
                Kind::Rpc => "rpc",
                Kind::Model => "ai",
                Kind::TopUp => "top-up",
                _ => "credits/purchase",
            };
            return format!("{public_url}/{below}/{name}");
        }
        match (&self.terms.tool, &self.terms.service_url) {
            (Some(_), _) => [public_url, MCP_PATH].concat(),
            (None, Some(own)) => own.clone(),
            (None, None) => {
                [public_url, &listing_path(self.terms.slug.as_ref().unwrap_or(&self.id))].concat()
            }
        }
    }

    /// What a search looks in. A listing that is hidden, or has no known URL, has nothing.
    pub fn words(&self) -> Option<String> {
        let Terms { name, description, private, upstream, service_url, .. } = &self.terms;
        let public = !self.deleted
            && self.takedown.is_none()
            && !private
            && (self.terms.metered.is_none() || self.terms.kind == Kind::Model)
            && (upstream.is_some() || service_url.is_some());
        let lines = [name].into_iter().chain(description).chain(&self.terms.tags);
        public.then(|| lines.map(|line| words::fold(line)).collect::<Vec<_>>().join("\n"))
    }

    pub fn entry(&self, public_url: &str) -> Entry {
        let entry = self.plain_entry(public_url);
        let Some(max) = self.terms.sample_maximum() else { return entry };
        let model = self
            .metered(public_url, false)
            .map(|it| farebox_plane::Metered { upstream: None, ..it });
        Entry {
            offer: Some(Offer { is_maximum: true, serve_first: true, ..self.offer(max) }),
            method_prices: [("POST".into(), max.micros())].into(),
            max_micros: max.micros(),
            model,
            ..entry
        }
    }

    fn plain_entry(&self, public_url: &str) -> Entry {
        let terms = &self.terms;
        let (prices, (min, max)) = (terms.method_prices.iter(), terms.price_range());
        let free = terms.free_paths.iter().map(|path| (path.clone(), 0));
        let priced = terms.path_prices.iter().map(|(path, price)| (path.clone(), price.micros()));
        Entry {
            listing: self.id.clone(),
            name: terms.name.clone(),
            offer: Some(self.offer(terms.price)),
            method_prices: prices.map(|(method, price)| (method.clone(), price.micros())).collect(),
            path_prices: free.chain(priced).collect(),
            min_micros: min.micros(),
            max_micros: max.micros(),
            url: self.url(public_url),
            tool: terms.tool.as_ref().map(|tool| farebox_plane::Tool {
                name: tool.name.clone(),
                input_schema: tool.input_schema.to_string(),
                title: tool.about.title.clone(),
                annotations: tool.about.annotations.as_ref().map(Value::to_string),
                output_schema: tool.about.output_schema.as_ref().map(Value::to_string),
                own_name: tool.upstream_name.clone(),
            }),
            input_schema: terms.input_schema.as_ref().map(Value::to_string),
            output_example: terms.output_example.as_ref().map(Value::to_string),
            routes: Vec::new(),
            updated_ms: self.updated_ms,
            model: None,
            publisher: String::new(),
        }
    }
}

impl Terms {
    /// The name that no other live listing may have, if its kind has one.
    pub fn unique_name(&self) -> Option<String> {
        let metered =
            self.metered.as_ref().map(|metered| format!("{}:{}", self.kind.as_str(), metered.name));
        self.tool.as_ref().map(|tool| tool.name.clone()).or(metered)
    }

    /// The least and the most that a request costs, unless it is free. Both are 0 if all are.
    pub fn price_range(&self) -> (Usd, Usd) {
        let all = [&self.price]
            .into_iter()
            .chain(self.method_prices.values())
            .chain(self.path_prices.values());
        let charged = all.copied().filter(|price| *price != Usd::ZERO);
        (charged.clone().min().unwrap_or_default(), charged.max().unwrap_or_default())
    }

    pub fn upstream(&self) -> Option<Upstream> {
        let secret = self.secret_header.clone();
        Some(Upstream {
            url: self.upstream.clone()?,
            secret_header: secret
                .map(|SecretHeader { name, value }| farebox_plane::SecretHeader { name, value }),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn behind_enforce_a_pattern_is_below_the_service_url() {
        let terms = Terms {
            service_url: Some("https://a.example/api/".into()),
            path_prices: [("/premium/*".into(), Usd::from_micros(5))].into(),
            ..Terms::default()
        };
        let listing = Listing {
            id: "l".into(),
            org: "o".into(),
            version: 1,
            deleted: false,
            takedown: None,
            created_ms: 0,
            updated_ms: 0,
            terms,
        };
        for (path, priced) in [("/api/premium/a", true), ("/premium/a", true), ("/api/a", false)] {
            let request = PriceRequest { path: Some(path.into()), ..PriceRequest::default() };
            assert_eq!(matches!(listing.price(&request), Some(Price::Priced(_))), priced, "{path}");
        }
    }
}
