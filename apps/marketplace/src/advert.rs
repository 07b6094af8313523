//! What a listing says of how it is called, for discovery and for the `bazaar` extension.

use std::collections::BTreeSet;

use farebox_kit::{ApiError, text};
use farebox_plane::{Advert, PriceRequest, PricedRoute, price_reply::Price};
use farebox_wire::x402::bazaar;
use serde_json::Value;

use crate::{
    listing::{Listing, Terms},
    paths,
    pattern::Pattern,
};

/// The indexes keep no more tags, and no longer ones.
const MAX_TAGS: usize = 5;
const MAX_TAG_BYTES: usize = 32;
const MAX_EXAMPLE_BYTES: usize = 8 * 1024;

pub fn tags(typed: Vec<String>) -> Result<Vec<String>, ApiError> {
    let mut tags = Vec::<String>::new();
    for tag in typed.iter().filter(|tag| !tag.trim().is_empty()) {
        let tag = text::line("tags", tag, MAX_TAG_BYTES)?;
        if !tags.iter().any(|known| known.eq_ignore_ascii_case(&tag)) {
            tags.push(tag);
        }
        if tags.len() > MAX_TAGS {
            return Err(ApiError::invalid(format!("tags: the limit is {MAX_TAGS}")));
        }
    }
    Ok(tags)
}

pub fn input_schema(schema: Value) -> Result<Value, ApiError> {
    let checked = farebox_mcp::schema::check(&schema).map(|()| schema);
    checked.map_err(|problem| ApiError::invalid(format!("inputSchema: {problem}")))
}

pub fn output_example(example: Value) -> Result<Value, ApiError> {
    match example.to_string().len() {
        ..=MAX_EXAMPLE_BYTES => Ok(example),
        length => Err(ApiError::invalid(format!(
            "outputExample: is {length} bytes; the limit is {MAX_EXAMPLE_BYTES}"
        ))),
    }
}

impl Terms {
    /// None unless it is public, and is a tool or has been described. Facilitators publish what a
    /// payment describes, which a seller who has said nothing may not want.
    pub fn advert(&self) -> Option<Advert> {
        let is_described =
            self.input_schema.is_some() || self.output_example.is_some() || !self.tags.is_empty();
        let brief = |part: Option<&Value>| {
            part.filter(|it| it.is_object() && bazaar::fits(it)).map(Value::to_string)
        };
        (!self.private && (is_described || self.tool.is_some())).then(|| Advert {
            input_schema: brief(
                self.tool.as_ref().map(|tool| &tool.input_schema).or(self.input_schema.as_ref()),
            ),
            output_example: self
                .output_example
                .as_ref()
                .filter(|it| bazaar::fits(it))
                .map(Value::to_string),
            tags: self.tags.clone(),
            tool: self.tool.as_ref().map(|tool| tool.name.clone()),
        })
    }

    /// Drops the schemas that no challenge repeats, so that a cached listing is small.
    pub fn shed(&mut self) {
        let schemas =
            self.tool.iter_mut().map(|tool| &mut tool.input_schema).chain(&mut self.input_schema);
        schemas.filter(|schema| !bazaar::fits(schema)).for_each(|schema| drop(schema.take()));
    }
}

impl Listing {
    /// Each method and path that its prices name, and its root if that has a price. Where they name
    /// no method, it is taken to have GET and POST.
    pub fn routes(&self) -> Vec<PricedRoute> {
        let Terms { method_prices, path_prices, free_paths, .. } = &self.terms;
        let named = path_prices.keys().chain(free_paths).map(|pattern| paths::split(pattern));
        let usual: BTreeSet<_> =
            method_prices.keys().map(String::as_str).chain(["GET", "POST"]).collect();
        let mut routes = Vec::new();
        for (method, typed) in [(None, "")].into_iter().chain(named) {
            let (path, sample) = Pattern::stored(typed).template(typed);
            for method in usual.iter().copied().filter(|_| method.is_none()).chain(method) {
                let (method, path) = (method.to_owned(), path.clone());
                let asked =
                    PriceRequest { method, path: Some(sample.clone()), ..PriceRequest::default() };
                let amount_micros = match self.price(&asked) {
                    Some(Price::Priced(offer)) => offer.amount_micros,
                    _ if typed.is_empty() && !path_prices.is_empty() => continue,
                    _ => 0,
                };
                routes.push(PricedRoute { method: asked.method, path, amount_micros });
            }
        }
        routes
    }
}
