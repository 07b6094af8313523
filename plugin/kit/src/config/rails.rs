//! `[stripe]`, `[crawlers]` and `[quotes]`.

use std::num::NonZeroU16;

use axum::http::HeaderName;
use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

use super::{
    Millis, Secret,
    networks::{Variable, api_root},
};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StripeConfig {
    /// Stripe's own by default.
    #[serde(default, deserialize_with = "api_root")]
    pub api_base: Option<Url>,
    secret_key_env: Variable,
    /// The seller's profile, which shared payment tokens are granted to.
    #[serde(deserialize_with = "word")]
    pub network_id: String,
    #[serde(default = "api_version", deserialize_with = "word")]
    pub api_version: String,
    #[serde(default)]
    pub token_field: TokenField,
    /// Whether clients may confirm a PaymentIntent themselves.
    #[serde(default)]
    pub direct: bool,
    /// Here only to be refused as anything else: a challenge must take no money.
    #[serde(default)]
    capture_method: Capture,
    /// For one network address without an API key.
    #[serde(default = "intents_per_minute")]
    pub intents_per_minute: NonZeroU16,
}

/// Where a request to Stripe puts the shared payment token.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenField {
    #[default]
    Nested,
    TopLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Capture {
    #[default]
    Manual,
}

fn api_version() -> String {
    "2026-08-26.preview".into()
}

fn intents_per_minute() -> NonZeroU16 {
    NonZeroU16::MIN.saturating_add(29)
}

impl StripeConfig {
    pub fn secret_key(&self) -> &Secret {
        &self.secret_key_env.0
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CrawlerConfig {
    /// The request header that carries a token.
    #[serde(deserialize_with = "header_name")]
    pub header: String,
}

impl Default for CrawlerConfig {
    fn default() -> Self {
        Self { header: farebox_wire::headers::CRAWLER_PAYMENT.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QuoteConfig {
    /// How long a quote, or a challenge of Payment authentication, can be paid.
    pub life_ms: Millis,
    /// How long a key still verifies after the next one has begun to sign.
    pub rotation_ms: Millis,
}

impl Default for QuoteConfig {
    fn default() -> Self {
        Self { life_ms: Millis(300_000), rotation_ms: Millis(3_600_000) }
    }
}

fn word<'de, D: Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    let word = String::deserialize(reader)?.trim().to_owned();
    let plain = (1..=128).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_graphic());
    plain
        .then_some(word)
        .ok_or_else(|| D::Error::custom("must be one word of up to 128 characters"))
}

fn header_name<'de, D: Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    HeaderName::try_from(word(reader)?).map(|name| name.to_string()).map_err(D::Error::custom)
}
