//! `farebox.toml`.

mod limits;
mod marketplace;
mod metering;
mod networks;
mod operations;
mod rails;

use std::{
    net::IpAddr,
    num::{NonZeroU8, NonZeroU16},
    path::PathBuf,
    time::Duration,
};

use farebox_wire::Usd;
use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error};
use toml::de::{DeTable, DeValue};

use self::networks::Variable;
pub use self::{
    limits::LimitsConfig,
    marketplace::{MarketplaceConfig, Signup},
    metering::{MeteringConfig, SignInConfig},
    networks::{CDP_FACILITATOR, CdpConfig, ChainConfig, FacilitatorConfig, Relayer, Secret},
    operations::{TelemetryConfig, TlsConfig},
    rails::{CrawlerConfig, QuoteConfig, StripeConfig, TokenField},
};

/// The commented file that the first `serve` writes.
pub const TEMPLATE: &str = include_str!("farebox.toml");

/// The default of [`Config::max_body_bytes`].
pub use farebox_enforce::internal::DEFAULT_MAX_BODY_BYTES;

const MAX_MS: u64 = 30 * 24 * 60 * 60 * 1000;

/// Every setting. `docs/config.md` describes them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    #[serde(deserialize_with = "public_url")]
    pub public_url: Option<String>,
    pub trusted_proxies: Vec<Network>,
    pub beta: Vec<String>,
    pub signup: Signup,
    pub max_body_bytes: usize,
    pub max_upload_bytes: usize,
    #[serde(deserialize_with = "operations::database")]
    database: Option<Secret>,
    database_env: Option<Variable>,
    pub retention_days: NonZeroU16,
    pub tls: Option<TlsConfig>,
    pub telemetry: TelemetryConfig,
    pub limits: LimitsConfig,
    pub gateway: GatewayConfig,
    pub x402: RailConfig,
    pub plane: PlaneConfig,
    pub networks: Vec<ChainConfig>,
    pub facilitator: FacilitatorConfig,
    pub stripe: Option<StripeConfig>,
    pub crawlers: CrawlerConfig,
    pub quotes: QuoteConfig,
    pub sign_in: SignInConfig,
    pub metering: MeteringConfig,
    pub marketplace: MarketplaceConfig,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PlaneConfig {
    pub deadline_ms: Millis,
    pub restart_after_ms: Millis,
    pub tcp: Option<PlaneTcp>,
}

/// The plane on TCP. Every field is required, so it is never open or in the clear.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PlaneTcp {
    pub listen: String,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub token_file: PathBuf,
}

impl Default for PlaneConfig {
    fn default() -> Self {
        Self { deadline_ms: Millis(2_000), restart_after_ms: Millis(10_000), tcp: None }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GatewayConfig {
    pub allow_upstreams: Vec<Network>,
    pub connect_timeout_ms: Millis,
    pub idle_timeout_ms: Millis,
    pub websocket_life_ms: Millis,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RailConfig {
    pub handler_timeout_ms: Millis,
    pub lease_ms: Millis,
    pub refund_window_ms: Millis,
    pub reconcile_interval_ms: Millis,
    pub facilitator_timeout_ms: Millis,
    pub max_unpaid_per_payer: Usd,
    pub max_unpaid: Usd,
    pub bad_payments_per_second: NonZeroU8,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            public_url: None,
            trusted_proxies: Vec::new(),
            beta: Vec::new(),
            signup: Signup::Closed,
            max_body_bytes: DEFAULT_MAX_BODY_BYTES,
            max_upload_bytes: 256 * 1024 * 1024,
            database: None,
            database_env: None,
            retention_days: NonZeroU16::MIN.saturating_add(89),
            tls: None,
            telemetry: TelemetryConfig::default(),
            limits: LimitsConfig::default(),
            gateway: GatewayConfig::default(),
            x402: RailConfig::default(),
            plane: PlaneConfig::default(),
            networks: Vec::new(),
            facilitator: FacilitatorConfig::default(),
            stripe: None,
            crawlers: CrawlerConfig::default(),
            quotes: QuoteConfig::default(),
            sign_in: SignInConfig::default(),
            metering: MeteringConfig::default(),
            marketplace: MarketplaceConfig::default(),
        }
    }
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self {
            allow_upstreams: Vec::new(),
            connect_timeout_ms: Millis(5_000),
            idle_timeout_ms: Millis(60_000),
            websocket_life_ms: Millis(3_600_000),
        }
    }
}

impl Default for RailConfig {
    fn default() -> Self {
        Self {
            handler_timeout_ms: Millis(30_000),
            lease_ms: Millis(60_000),
            refund_window_ms: Millis(900_000),
            reconcile_interval_ms: Millis(5_000),
            facilitator_timeout_ms: Millis(25_000),
            max_unpaid_per_payer: Usd::from_micros(5_000_000),
            max_unpaid: Usd::from_micros(500_000_000),
            bad_payments_per_second: NonZeroU8::MIN.saturating_add(99),
        }
    }
}

impl RailConfig {
    /// The deadline for verifying and settling on a chain. It always ends well within the lease.
    pub fn chain_deadline(&self) -> Duration {
        self.facilitator_timeout_ms.duration().min(self.lease_ms.duration() * 3 / 4)
    }
}

/// A mistake in the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {key}: {problem}")]
pub struct ConfigError {
    pub line: usize,
    pub key: String,
    pub problem: String,
}

impl ConfigError {
    /// A mistake in the value that `text` gives the dotted `key`.
    pub fn at_key(text: &str, key: &str, problem: String) -> Self {
        Self::at_offset(text, offset_of(text, key).unwrap_or(0), key, problem)
    }

    fn at_offset(text: &str, offset: usize, key: &str, problem: String) -> Self {
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        Self { line, key: key.to_owned(), problem }
    }

    fn from_toml(text: &str, error: &toml::de::Error, key: Option<String>) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        // Broken syntax has no key path, so name what the line starts with. Its value may be secret.
        let key = key.unwrap_or_else(|| {
            let start =
                text.get(..offset).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
            text[start..].split(['=', ':', '\n']).next().unwrap_or("").trim().to_owned()
        });
        Self::at_offset(text, offset, &key, error.message().to_owned())
    }
}

fn offset_of(text: &str, key: &str) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let mut parts = key.split('.');
    let first = root.get(parts.next()?)?;
    parts.try_fold(first, |value, part| value.get_ref().get(part)).map(|value| value.span().start)
}

impl Config {
    /// What a chain or Stripe can add to the time that a payment takes.
    pub fn time_on_chain(&self) -> Duration {
        if self.networks.is_empty() && self.stripe.is_none() {
            Duration::ZERO
        } else {
            self.x402.chain_deadline()
        }
    }

    /// Lengthens the timers that the file leaves out, as far as the slowest network needs.
    fn fit_timers(&mut self, is_written: impl Fn(&str) -> bool) {
        let (timers, networks) = (&mut self.x402, self.networks.iter());
        let needed_ms = networks.map(ChainConfig::slowest_ms).max().unwrap_or(0);
        if needed_ms <= timers.facilitator_timeout_ms.0 || is_written("x402.facilitator_timeout_ms")
        {
            return;
        }
        timers.facilitator_timeout_ms = Millis(needed_ms);
        if !is_written("x402.lease_ms") {
            let lease_ms = (needed_ms * 4).div_ceil(3).min(timers.refund_window_ms.0 - 1);
            timers.lease_ms = Millis(lease_ms.max(timers.lease_ms.0));
        }
    }

    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let document = toml::Deserializer::parse(text)
            .map_err(|error| ConfigError::from_toml(text, &error, None))?;
        let mut config: Self = serde_path_to_error::deserialize(document).map_err(|error| {
            ConfigError::from_toml(text, error.inner(), Some(error.path().to_string()))
        })?;
        config.fit_timers(|key| offset_of(text, key).is_some());
        let timers = [
            ("x402.handler_timeout_ms", config.x402.handler_timeout_ms.0),
            ("x402.lease_ms", config.x402.lease_ms.0),
            ("x402.refund_window_ms", config.x402.refund_window_ms.0),
        ];
        for [(short, short_ms), (long, long_ms)] in timers.array_windows() {
            if short_ms >= long_ms {
                let written = if offset_of(text, long).is_some() { long } else { short };
                let problem = format!("{short} ({short_ms}) must be less than {long} ({long_ms})");
                return Err(ConfigError::at_key(text, written, problem));
            }
        }
        if config.database.is_some() && config.database_env.is_some() {
            return Err(ConfigError::at_key(
                text,
                "database_env",
                "give it or `database`, not both".into(),
            ));
        }
        if config.quotes.rotation_ms.0 < config.quotes.life_ms.0 {
            return Err(ConfigError::at_key(
                text,
                "quotes",
                "rotation_ms must be at least life_ms".into(),
            ));
        }
        networks::check_together(&config.networks)
            .map_err(|problem| ConfigError::at_key(text, "networks", problem))?;
        Ok(config)
    }
}

/// A span of 1 millisecond to 30 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "u64")]
pub struct Millis(pub u64);

impl Millis {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl TryFrom<u64> for Millis {
    type Error = String;

    fn try_from(ms: u64) -> Result<Self, String> {
        let fits = (1..=MAX_MS).contains(&ms);
        fits.then_some(Self(ms)).ok_or_else(|| format!("must be from 1 to {MAX_MS} milliseconds"))
    }
}

/// An address range in CIDR form, or one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        range
            .map(Self)
            .map_err(|_| format!("{text:?} is not an IP address or a range like \"10.0.0.0/8\""))
    }
}

fn public_url<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<String>, D::Error> {
    let url = crate::urls::base_url(&String::deserialize(reader)?).map_err(D::Error::custom)?;
    Ok(Some(url.as_str().trim_end_matches('/').to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_template_turns_the_rail_on_and_states_the_real_defaults() {
        let expected = Config { beta: vec!["x402".into()], ..Config::default() };
        assert_eq!(Config::parse(TEMPLATE).unwrap(), expected);
        let numbers = TEMPLATE.lines().map(|line| match line.split_once(" = ") {
            Some((_, value)) if value.starts_with(char::is_numeric) => {
                line.trim_start_matches("# ")
            }
            _ => line,
        });
        assert_eq!(Config::parse(&numbers.collect::<Vec<_>>().join("\n")).unwrap(), expected);
    }

    #[test]
    fn a_mistake_names_its_key_and_line() {
        for (text, key, line) in [
            ("beta = []\npublic_ur = \"x\"", "public_ur", 2),
            ("\n\npublic_url = \"pay.example.com\"", "public_url", 3),
            ("[gateway]\nallow_upstreams = [\"10.0.0.0/33\"]", "gateway.allow_upstreams[0]", 2),
            ("beta = \"x402\"", "beta", 1),
            ("# note\npublic_url = https://a.example", "public_url", 2),
            ("[x402]\n\nlease_ms = 0", "x402.lease_ms", 3),
            ("[x402]\n\nlease_ms = 10", "x402.lease_ms", 3),
            ("[x402]\nlease_ms = 900_000", "x402.lease_ms", 2),
            ("[gateway]\nbeta = []", "gateway.beta", 2),
            ("\n[plane.tcp]\nlisten = \"8403\"", "plane.tcp", 2),
            ("\n[[networks]]\nid = \"base\"", "networks[0]", 2),
            ("[[networks]]\n\nid = \"bass\"", "networks[0].id", 3),
            ("[[networks]]\nid = \"base\"\nrpc = \"node\"", "networks[0].rpc", 3),
        ] {
            let error = Config::parse(text).unwrap_err();
            assert_eq!((error.key.as_str(), error.line), (key, line), "{error}");
        }
    }

    #[test]
    fn a_file_as_people_type_it_equals_the_clean_one() {
        let clean = "public_url = \"https://a.example\"\ntrusted_proxies = [\"10.0.0.1/32\"]\n";
        let typed =
            "\u{feff}public_url=' HTTPS://A.example/ '\r\n\ttrusted_proxies = ['10.0.0.1',]";
        assert_eq!(Config::parse(typed), Config::parse(clean));
    }
}
