//! `database`, `[tls]` and `[telemetry]`.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

use super::{Config, Secret, networks::api_root};
use crate::{db::Postgres, tls};

/// The edge's certificate chain and key, in PEM.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TlsConfig {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TelemetryConfig {
    /// Where `/metrics` is served with no key.
    pub metrics_listen: Option<String>,
    /// The root of a collector's OTLP/HTTP endpoint.
    #[serde(deserialize_with = "api_root")]
    pub otlp: Option<Url>,
    /// The share of requests that are traced.
    #[serde(deserialize_with = "share")]
    pub sample: f64,
}

impl Default for TelemetryConfig {
    fn default() -> Self {
        Self { metrics_listen: None, otlp: None, sample: 0.01 }
    }
}

impl Config {
    /// The PostgreSQL server that it names, if any.
    pub fn postgres(&self) -> Result<Option<Postgres>, String> {
        let url = self.database.as_ref().or(self.database_env.as_ref().map(|variable| &variable.0));
        let server = url.map(|url| Postgres::parse(&url.read()?, tls::client_trusting)).transpose();
        server.map_err(|problem| format!("database: {problem}"))
    }
}

pub fn database<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Secret>, D::Error> {
    let url = String::deserialize(reader)?;
    Postgres::check(&url).map(|()| Some(Secret::Written(url))).map_err(D::Error::custom)
}

fn share<'de, D: Deserializer<'de>>(reader: D) -> Result<f64, D::Error> {
    let share = Some(f64::deserialize(reader)?).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| D::Error::custom("must be from 0 to 1"))
}
