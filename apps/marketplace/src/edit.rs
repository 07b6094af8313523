//! Checks what a publisher typed, and applies it to a listing's terms.

use std::collections::BTreeMap;

use axum::http::{HeaderName, HeaderValue};
use farebox_kit::{ApiError, identity, outbound, text};
use farebox_wire::{LEDGER_NETWORK, Usd};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::listing::{Flow, Kind, SecretHeader, Terms};

const MAX_NAME_BYTES: usize = 128;
/// Short enough that a challenge with every rail stays under 8 KiB.
const MAX_DESCRIPTION_BYTES: usize = 500;
const MAX_RAILS: usize = 8;
const MAX_SECRET_BYTES: usize = 4096;
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewListing {
    /// A label of up to 128 bytes.
    name: String,
    /// US dollars for each request; 0 is free.
    price: Usd,
    /// The id of one of your wallets.
    wallet: String,
    /// The URL that the gateway forwards to. Leave it out for routes behind your own `Enforce`.
    upstream: Option<String>,
    /// What it sells; `route` by default.
    kind: Option<Kind>,
    /// Shown to buyers; up to 500 bytes.
    description: Option<String>,
    /// Prices that replace `price` for some HTTP methods.
    method_prices: Option<BTreeMap<String, Usd>>,
    /// `Name: value`, added to each request to the upstream. The value is never shown again.
    secret_header: Option<String>,
    /// The networks that it can be paid on; all by default.
    rails: Option<Vec<String>>,
    /// When money moves; `upfront` by default.
    flow: Option<Flow>,
}

/// A field that is left out stays as it is. An empty one is cleared.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListingEdit {
    /// The listing's id.
    pub id: String,
    /// A new label.
    name: Option<String>,
    /// A new price in US dollars; 0 is free.
    price: Option<Usd>,
    /// The id of another of your wallets.
    wallet: Option<String>,
    /// A new URL to forward to; empty for none.
    upstream: Option<String>,
    /// A new description; empty for none.
    description: Option<String>,
    /// Replaces all the prices for single methods.
    method_prices: Option<BTreeMap<String, Usd>>,
    /// A new `Name: value` for the upstream; empty for none.
    secret_header: Option<String>,
    /// Replaces the networks that it can be paid on.
    rails: Option<Vec<String>>,
    /// When money moves.
    flow: Option<Flow>,
}

impl NewListing {
    pub fn into_terms(self) -> Result<Terms, ApiError> {
        let mut terms = Terms { kind: self.kind.unwrap_or_default(), ..Terms::default() };
        let edit = ListingEdit {
            id: String::new(),
            name: Some(self.name),
            price: Some(self.price),
            wallet: Some(self.wallet),
            upstream: self.upstream,
            description: self.description,
            method_prices: self.method_prices,
            secret_header: self.secret_header,
            rails: self.rails,
            flow: self.flow,
        };
        edit.apply(&mut terms)?;
        Ok(terms)
    }
}

impl ListingEdit {
    pub fn apply(self, terms: &mut Terms) -> Result<(), ApiError> {
        set(&mut terms.name, self.name, |name| text::line("name", &name, MAX_NAME_BYTES))?;
        set(&mut terms.price, self.price, Ok)?;
        set(&mut terms.wallet, self.wallet, |wallet| {
            text::line("wallet", &wallet, MAX_NAME_BYTES)
        })?;
        set(&mut terms.upstream, self.upstream, unless_empty(upstream))?;
        set(&mut terms.description, self.description, unless_empty(description))?;
        set(&mut terms.method_prices, self.method_prices, method_prices)?;
        set(&mut terms.secret_header, self.secret_header, unless_empty(secret_header))?;
        set(&mut terms.rails, self.rails, rails)?;
        set(&mut terms.flow, self.flow, Ok)
    }
}

fn set<I, T>(
    term: &mut T,
    input: Option<I>,
    check: impl FnOnce(I) -> Result<T, ApiError>,
) -> Result<(), ApiError> {
    if let Some(input) = input {
        *term = check(input)?;
    }
    Ok(())
}

fn unless_empty<T>(
    check: fn(&str) -> Result<T, ApiError>,
) -> impl FnOnce(String) -> Result<Option<T>, ApiError> {
    move |text| Some(text.trim()).filter(|text| !text.is_empty()).map(check).transpose()
}

fn upstream(text: &str) -> Result<String, ApiError> {
    if text == "builtin:hello" {
        return Ok(text.to_owned());
    }
    outbound::base_url(text)
        .map(String::from)
        .map_err(|problem| ApiError::invalid(format!("upstream: {problem}")))
}

fn description(text: &str) -> Result<String, ApiError> {
    text::paragraph("description", text, MAX_DESCRIPTION_BYTES)
}

fn method_prices(typed: BTreeMap<String, Usd>) -> Result<BTreeMap<String, Usd>, ApiError> {
    let mut prices = BTreeMap::new();
    for (method, price) in typed {
        let method = method.trim().to_ascii_uppercase();
        if !METHODS.contains(&method.as_str()) || prices.insert(method, price).is_some() {
            let methods = METHODS.join(", ");
            return Err(ApiError::invalid(format!(
                "methodPrices: name each of {methods} at most once"
            )));
        }
    }
    Ok(prices)
}

fn secret_header(text: &str) -> Result<SecretHeader, ApiError> {
    let line = text::line("secretHeader", text, MAX_SECRET_BYTES)?;
    let parts = line.split_once(':').and_then(|(name, value)| {
        let value = Some(value.trim())
            .filter(|value| !value.is_empty() && HeaderValue::from_str(value).is_ok())?;
        Some((HeaderName::try_from(name.trim()).ok()?.to_string(), value.to_owned()))
    });
    let (name, value) =
        parts.ok_or_else(|| ApiError::invalid("secretHeader: write it as `Name: value`"))?;
    if identity::is_identity_header(&name)
        || outbound::is_hop_header(&name)
        || ["host", "content-length"].contains(&&*name)
    {
        return Err(ApiError::invalid(format!(
            "secretHeader: the gateway sets {name} itself; choose another name"
        )));
    }
    Ok(SecretHeader { name, value })
}

fn rails(typed: Vec<String>) -> Result<Vec<String>, ApiError> {
    if typed.len() > MAX_RAILS {
        return Err(ApiError::invalid(format!("rails: the limit is {MAX_RAILS}")));
    }
    let mut rails = Vec::new();
    for rail in &typed {
        let rail = match rail.trim() {
            "ledger" | LEDGER_NETWORK => LEDGER_NETWORK.to_owned(),
            other => {
                let message = format!(
                    "rails: {other:?} is not set up here; the choice is {LEDGER_NETWORK} (ledger)"
                );
                return Err(ApiError::invalid(message));
            }
        };
        if !rails.contains(&rail) {
            rails.push(rail);
        }
    }
    Ok(rails)
}
