//! The listings that the metering app sells: bundles of credits, nodes, models and top-ups.

use std::collections::BTreeMap;

use farebox_kit::{ApiError, outbound};
use farebox_wire::{CRAWLER, LEDGER_NETWORK, Usd};
use serde_json::Value;

use crate::{
    listing::{Flow, Kind, Listing, Scheme, Terms},
    meter::{LimitField, Meter, Metered},
};

const MAX_WEIGHTS: usize = 1000;
const MAX_FIELDS: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const MAX_CREDITS: u32 = 1_000_000_000;
const MAX_TOKENS: u32 = 1_000_000;
const MAX_PER_MILLION: Usd = Usd::from_micros(1_000_000 * 1_000_000);
const DEFAULT_OUTPUT_TOKENS: u32 = 4096;
const SAMPLE_INPUT_TOKENS: u32 = 1000;

fn invalid<T>(message: impl Into<String>) -> Result<T, ApiError> {
    Err(ApiError::invalid(message))
}

impl Metered {
    pub fn new(kind: Kind, typed: &str) -> Result<Self, ApiError> {
        let name = typed.trim().to_ascii_lowercase();
        let is_word = |word: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte))
        };
        let (words, example) = match kind {
            Kind::Rpc => (2..=2, "eth/mainnet"),
            Kind::Model => (1..=3, "small-1"),
            _ => (1..=1, "default"),
        };
        if !(name.split('/').all(is_word) && words.contains(&name.split('/').count())) {
            return invalid(format!("name: it goes in a path, so write it like `{example}`"));
        }
        let meter = match kind {
            Kind::Rpc => Meter { weights: Some([("*".into(), 1)].into()), ..Meter::default() },
            Kind::Model => Meter {
                upstream_model: Some(typed.trim().to_owned()),
                max_output_tokens: Some(DEFAULT_OUTPUT_TOKENS),
                limit_field: Some(LimitField::MaxTokens),
                ..Meter::default()
            },
            _ => Meter::default(),
        };
        Ok(Self { name, meter })
    }
}

/// Weights may be numbers, or text as the command line sends them.
pub fn weights(typed: BTreeMap<String, Value>) -> Result<BTreeMap<String, u32>, ApiError> {
    if !(1..=MAX_WEIGHTS).contains(&typed.len()) {
        return invalid(format!("weights: name from 1 to {MAX_WEIGHTS} methods"));
    }
    let mut weights = BTreeMap::new();
    for (method, weight) in typed {
        let method = farebox_kit::text::line("weights", &method, MAX_NAME_BYTES)?.to_lowercase();
        let weight =
            weight.as_str().map_or_else(|| weight.to_string().parse(), |text| text.trim().parse());
        let Some(weight) = weight.ok().filter(|weight| *weight <= MAX_CREDITS) else {
            return invalid(format!(
                "weights: {method} must cost a whole number of credits, from 0 to {MAX_CREDITS}"
            ));
        };
        if weights.insert(method.clone(), weight).is_some() {
            return invalid(format!("weights: {method} is named twice"));
        }
    }
    Ok(weights)
}

pub fn fields(typed: Vec<String>) -> Result<Vec<String>, ApiError> {
    let names: Vec<_> = typed.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
    let is_field = |name: &String| {
        (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    if names.len() > MAX_FIELDS || !names.iter().all(is_field) {
        return invalid(format!(
            "allowFields: name up to {MAX_FIELDS} top-level fields of a request, like `service_tier`"
        ));
    }
    Ok(names)
}

/// Takes what `edit` sets into the terms, and checks that they suit the listing's kind.
pub fn apply(edit: Meter, terms: &mut Terms) -> Result<(), ApiError> {
    let for_model = Meter { credits: None, weights: None, ..edit.clone() } != Meter::default();
    for (given, kind, fields) in [
        (edit.credits.is_some(), Kind::Bundle, "credits"),
        (edit.weights.is_some(), Kind::Rpc, "weights"),
        (
            for_model,
            Kind::Model,
            "inputPerMillion, outputPerMillion, cachedInputPerMillion, cacheWritePerMillion, upstreamModel, maxOutputTokens, limitField, allowFields",
        ),
    ] {
        if given && terms.kind != kind {
            return invalid(format!(
                "{fields}: only for a listing whose kind is `{}`",
                kind.as_str()
            ));
        }
    }
    let Some(Metered { meter, .. }) = &mut terms.metered else { return Ok(()) };
    let upstream_model = edit
        .upstream_model
        .map(|name| farebox_kit::text::line("upstreamModel", &name, MAX_NAME_BYTES));
    *meter = Meter {
        credits: edit.credits.or(meter.credits),
        weights: edit.weights.or(meter.weights.take()),
        input_per_million: edit.input_per_million.or(meter.input_per_million),
        output_per_million: edit.output_per_million.or(meter.output_per_million),
        cached_input_per_million: edit.cached_input_per_million.or(meter.cached_input_per_million),
        cache_write_per_million: edit.cache_write_per_million.or(meter.cache_write_per_million),
        upstream_model: upstream_model.transpose()?.or(meter.upstream_model.take()),
        max_output_tokens: edit.max_output_tokens.or(meter.max_output_tokens),
        limit_field: edit.limit_field.or(meter.limit_field),
        allow_fields: edit.allow_fields.or(meter.allow_fields.take()),
    };
    check_meter(terms.kind, meter)?;
    check_terms(terms)
}

fn check_meter(kind: Kind, meter: &Meter) -> Result<(), ApiError> {
    let within = |count: Option<u32>, most| count.is_some_and(|count| (1..=most).contains(&count));
    let priced = [meter.input_per_million, meter.output_per_million]
        .iter()
        .all(|price| price.is_some_and(|price| price <= MAX_PER_MILLION));
    match kind {
        Kind::Bundle if !within(meter.credits, MAX_CREDITS) => {
            invalid(format!("credits: a bundle holds from 1 to {MAX_CREDITS}"))
        }
        Kind::Model if !priced => invalid(format!(
            "inputPerMillion, outputPerMillion: a model needs both, each at most {MAX_PER_MILLION}"
        )),
        Kind::Model
            if meter.cached_input_per_million.max(meter.cache_write_per_million)
                > Some(MAX_PER_MILLION) =>
        {
            invalid(format!(
                "cachedInputPerMillion, cacheWritePerMillion: each is at most {MAX_PER_MILLION}"
            ))
        }
        Kind::Model if !within(meter.max_output_tokens, MAX_TOKENS) => {
            invalid(format!("maxOutputTokens: must be from 1 to {MAX_TOKENS}"))
        }
        _ => Ok(()),
    }
}

fn check_terms(terms: &Terms) -> Result<(), ApiError> {
    let (kind, proxies) = (terms.kind.as_str(), matches!(terms.kind, Kind::Rpc | Kind::Model));
    if (terms.kind == Kind::Bundle) == (terms.price == Usd::ZERO) {
        return invalid("price: a bundle needs one above 0, and the other metered kinds have none");
    }
    if proxies != terms.upstream.is_some() || terms.upstream.as_deref() == Some(outbound::HELLO) {
        return invalid(format!(
            "upstream: a listing of kind `{kind}` {}",
            if proxies { "needs a URL" } else { "has none" }
        ));
    }
    if terms.kind == Kind::TopUp
        && (terms.rails.is_empty()
            || terms.rails.iter().any(|rail| rail == LEDGER_NETWORK)
            || !terms.splits.is_empty())
    {
        return invalid(
            "rails: a top-up must name the chains or `stripe` that may pay it, never the ledger, and has no splits",
        );
    }
    let as_a_route = !(terms.method_prices.is_empty()
        && terms.path_prices.is_empty()
        && terms.free_paths.is_empty())
        || terms.service_url.is_some()
        || terms.signed_quotes
        || terms.flow != Flow::Upfront
        || terms.rails.iter().any(|rail| rail == CRAWLER);
    if as_a_route {
        return invalid(format!(
            "methodPrices, pathPrices, freePaths, serviceUrl, signedQuotes, flow, the crawler rail: not for a listing of kind `{kind}`"
        ));
    }
    Ok(())
}

impl Terms {
    /// For a model: the most that a call with a short prompt costs. Discovery shows it as an example.
    pub fn sample_maximum(&self) -> Option<Usd> {
        let meter = &self.metered.as_ref()?.meter;
        let cost = |tokens: u32, price: Usd| {
            (u128::from(tokens) * u128::from(price.micros())).div_ceil(1_000_000) as u64
        };
        let output = cost(meter.max_output_tokens?, meter.output_per_million?);
        Some(Usd::from_micros(cost(SAMPLE_INPUT_TOKENS, meter.input_per_million?) + output))
    }
}

impl Listing {
    /// The listing as the metering app sees it.
    pub fn metered(&self, public_url: &str, is_closed: bool) -> Option<farebox_plane::Metered> {
        let Metered { name, meter } = self.terms.metered.clone()?;
        let micros = |price: Option<Usd>| price.unwrap_or_default().micros();
        Some(farebox_plane::Metered {
            listing: self.id.clone(),
            kind: self.terms.kind.as_str().into(),
            name,
            description: self.terms.description.clone(),
            url: self.url(public_url),
            upstream: self.terms.upstream(),
            price_micros: self.terms.price.micros(),
            credits: meter.credits.unwrap_or_default(),
            weights: meter.weights.into_iter().flatten().collect(),
            input_per_million_micros: micros(meter.input_per_million),
            output_per_million_micros: micros(meter.output_per_million),
            cached_input_per_million_micros: micros(
                meter.cached_input_per_million.or(meter.input_per_million),
            ),
            cache_write_per_million_micros: micros(
                meter.cache_write_per_million.or(meter.input_per_million),
            ),
            lends: self.terms.scheme == Scheme::Exact,
            org: self.org.clone(),
            created_ms: self.created_ms,
            is_closed,
            upstream_model: meter.upstream_model.unwrap_or_default(),
            max_output_tokens: meter.max_output_tokens.unwrap_or_default(),
            allow_fields: meter.allow_fields.unwrap_or_default(),
            limit_field: match meter.limit_field {
                Some(LimitField::MaxCompletionTokens) => "max_completion_tokens".into(),
                _ => "max_tokens".into(),
            },
        })
    }
}
