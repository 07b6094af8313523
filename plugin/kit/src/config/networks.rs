//! `[[networks]]` and `[facilitator]`.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use farebox_wire::{
    Address, LEDGER_NETWORK, Usd, evm,
    networks::{self, Family},
    transfer::{MAX_CLOCK_LEAD_MS, Transfer},
};
use serde::{Deserialize, Deserializer, de::Error};
use url::Url;

use super::Millis;

/// With more, a challenge could pass 8 KiB.
const MAX_NETWORKS: usize = 8;
const MAX_DOMAIN_BYTES: usize = 32;
const DEFAULT_MIN_AMOUNT: Usd = Usd::from_micros(1_000);

/// Coinbase's facilitator.
pub const CDP_FACILITATOR: &str = "https://api.cdp.coinbase.com/platform/v2/x402";

/// An API key of the Coinbase Developer Platform.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CdpConfig {
    #[serde(rename = "key_id_env", deserialize_with = "variable")]
    pub key_id: Secret,
    #[serde(rename = "key_secret_env", deserialize_with = "variable")]
    pub key_secret: Secret,
}

fn variable<'de, D: Deserializer<'de>>(reader: D) -> Result<Secret, D::Error> {
    Variable::deserialize(reader).map(|variable| variable.0)
}

/// A chain that payments are taken on, in one six-decimal dollar asset.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Typed")]
#[non_exhaustive]
pub struct ChainConfig {
    /// In CAIP-2 form.
    pub id: String,
    pub family: Family,
    pub asset: String,
    /// The name and version of the token's EIP-712 domain. Solana has none.
    pub domain: Option<(String, String)>,
    /// Someone else's facilitator. Without one there is a `relayer`.
    pub facilitator: Option<Url>,
    pub facilitator_headers: BTreeMap<String, Secret>,
    /// The key that signs a token for each request to the facilitator.
    pub cdp: Option<CdpConfig>,
    pub rpc: Option<Secret>,
    /// How many blocks, its own included, must hold a transfer before it counts.
    pub confirmations: u64,
    /// The usual time from one block to the next.
    pub block_time_ms: Millis,
    /// The least that is worth a transaction. A smaller debt waits, and a smaller charge is raised.
    pub min_amount: Usd,
    pub relayer: Option<Relayer>,
}

impl ChainConfig {
    /// How long a transfer takes to count if it misses two blocks, and its facilitator is slow.
    pub(super) fn slowest_ms(&self) -> u64 {
        (self.confirmations + 2) * self.block_time_ms.0 + 5_000
    }

    /// Whether a transfer that the chain takes for "not valid yet" is only waiting for a block.
    pub fn is_awaiting_block(&self, transfer: &Transfer, wall_ms: i64) -> bool {
        let age_ms = wall_ms.saturating_sub(transfer.begins_ms());
        (-MAX_CLOCK_LEAD_MS..2 * self.block_time_ms.0 as i64 + 2_000).contains(&age_ms)
    }
}

/// The account that our own facilitator pays fees from.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Relayer {
    pub key: Secret,
    pub max_fee_wei: u64,
    pub stuck_after_ms: Millis,
    pub allowed_factories: Vec<Address>,
    pub max_priority_lamports: u64,
}

/// Where a value that must not be logged comes from.
#[derive(Clone, PartialEq)]
pub enum Secret {
    Written(String),
    Env(String),
    File(PathBuf),
}

impl Secret {
    pub fn read(&self) -> Result<String, String> {
        let text = match self {
            Self::Written(text) => text.clone(),
            Self::Env(name) => std::env::var(name).map_err(|_| format!("{self:?} is not set"))?,
            Self::File(path) => {
                std::fs::read_to_string(path).map_err(|error| format!("{self:?}: {error}"))?
            }
        };
        Ok(text.trim().to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Written(_) => out.write_str("a value in the config"),
            Self::Env(name) => write!(out, "the environment variable {name}"),
            Self::File(path) => write!(out, "{}", path.display()),
        }
    }
}

/// Whom our own facilitator serves without an API key.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FacilitatorConfig {
    /// Any payee, and not only the addresses of wallets here.
    pub open: bool,
    pub min_amount: Usd,
}

impl Default for FacilitatorConfig {
    fn default() -> Self {
        Self { open: false, min_amount: DEFAULT_MIN_AMOUNT }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Typed {
    #[serde(deserialize_with = "network_id")]
    id: String,
    asset: Option<String>,
    name: Option<String>,
    version: Option<String>,
    #[serde(default, deserialize_with = "api_root")]
    facilitator: Option<Url>,
    #[serde(default)]
    facilitator_headers_env: BTreeMap<String, Variable>,
    cdp: Option<CdpConfig>,
    #[serde(default, deserialize_with = "rpc_url")]
    rpc: Option<Secret>,
    rpc_env: Option<Variable>,
    key_env: Option<Variable>,
    key_file: Option<PathBuf>,
    confirmations: Option<std::num::NonZeroU8>,
    block_time_ms: Option<Millis>,
    min_amount: Option<Usd>,
    max_fee_gwei: Option<f64>,
    stuck_after_ms: Option<Millis>,
    #[serde(default)]
    allowed_factories: Vec<String>,
    max_priority_lamports: Option<u64>,
}

/// The name of an environment variable that holds a secret.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Variable(pub Secret);

impl TryFrom<String> for Variable {
    type Error = &'static str;

    /// A key pasted here by mistake must not come back in an error.
    fn try_from(typed: String) -> Result<Self, Self::Error> {
        let name = typed.trim().trim_start_matches('$');
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let fits = plain && (1..48).contains(&name.len()) && !name.starts_with(char::is_numeric);
        fits.then(|| Self(Secret::Env(name.into())))
            .ok_or("must be the name of an environment variable, not its value")
    }
}

fn network_id<'de, D: Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    let id = networks::typed_id(&String::deserialize(reader)?).map_err(D::Error::custom)?;
    (id != LEDGER_NETWORK)
        .then_some(id)
        .ok_or_else(|| D::Error::custom("the ledger is always there; leave it out"))
}

pub fn api_root<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Url>, D::Error> {
    crate::urls::base_url(&String::deserialize(reader)?).map(Some).map_err(D::Error::custom)
}

fn rpc_url<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Secret>, D::Error> {
    let url = crate::urls::http_url(&String::deserialize(reader)?).map_err(D::Error::custom)?;
    Ok(Some(Secret::Written(url.into())))
}

fn one_of(
    names: &str,
    first: Option<Secret>,
    second: Option<Secret>,
) -> Result<Option<Secret>, String> {
    match (first, second) {
        (Some(_), Some(_)) => Err(format!("give {names}, not both")),
        (first, second) => Ok(first.or(second)),
    }
}

impl TryFrom<Typed> for ChainConfig {
    type Error = String;

    fn try_from(typed: Typed) -> Result<Self, String> {
        let (known, family) =
            (networks::find(&typed.id), Family::of_network(&typed.id).unwrap_or(Family::Evm));
        let asset = typed.asset.as_deref().or(known.map(|known| known.usdc));
        let asset =
            family.address(asset.ok_or("this network is not built in, so it needs `asset`")?);
        let asset = asset.map_err(|problem| format!("asset: {problem}"))?;
        let usdc = known.filter(|known| known.usdc == asset);
        let name = typed.name.or(usdc.map(|usdc| usdc.domain.into()));
        let domain = name.zip(typed.version.or(usdc.map(|_| "2".into())));
        let domain = domain.filter(|(name, version)| {
            family == Family::Evm && name.len() + version.len() <= MAX_DOMAIN_BYTES
        });
        if family == Family::Evm && domain.is_none() {
            return Err(format!(
                "this asset needs the `name` and `version` of its EIP-712 domain, in {MAX_DOMAIN_BYTES} bytes"
            ));
        }

        let rpc = one_of("`rpc` or `rpc_env`", typed.rpc, typed.rpc_env.map(|env| env.0))?;
        let key = one_of(
            "`key_env` or `key_file`",
            typed.key_env.map(|env| env.0),
            typed.key_file.map(Secret::File),
        )?;
        if typed.cdp.is_some()
            && typed
                .facilitator_headers_env
                .keys()
                .any(|it| it.eq_ignore_ascii_case("authorization"))
        {
            return Err("give `cdp` or an Authorization header, not both".into());
        }
        let facilitator =
            typed.facilitator.or(typed.cdp.as_ref().and_then(|_| CDP_FACILITATOR.parse().ok()));
        if facilitator.is_some() == key.is_some() || key.is_some() && rpc.is_none() {
            return Err(
                "give either `facilitator` or `cdp`, or else `rpc` and `key_env` to run your own"
                    .into(),
            );
        }
        // Polygon's gas is priced in a cheap coin, and it and Ethereum often replace their newest block.
        let (confirmations, max_fee_gwei, block_time_ms) = match typed.id.as_str() {
            "eip155:1" => (2, 50.0, 12_000),
            "eip155:137" => (3, 1000.0, 2_000),
            _ => (1, 50.0, 2_000),
        };
        let max_fee_wei = (typed.max_fee_gwei.unwrap_or(max_fee_gwei) * 1e9) as u64;
        if max_fee_wei == 0 {
            return Err("max_fee_gwei: must be more than 0".into());
        }
        let factories: Result<_, _> =
            typed.allowed_factories.iter().map(|typed| evm::typed_address(typed)).collect();
        let allowed_factories =
            factories.map_err(|problem| format!("allowed_factories: {problem}"))?;
        Ok(Self {
            id: typed.id,
            family,
            asset,
            domain,
            facilitator,
            cdp: typed.cdp,
            facilitator_headers: typed
                .facilitator_headers_env
                .into_iter()
                .map(|(name, env)| (name, env.0))
                .collect(),
            rpc,
            confirmations: typed.confirmations.map_or(confirmations, |depth| depth.get().into()),
            block_time_ms: typed.block_time_ms.unwrap_or(Millis(block_time_ms)),
            min_amount: typed.min_amount.unwrap_or(DEFAULT_MIN_AMOUNT),
            relayer: key.map(|key| Relayer {
                key,
                max_fee_wei,
                stuck_after_ms: typed.stuck_after_ms.unwrap_or(Millis(15_000)),
                allowed_factories,
                max_priority_lamports: typed.max_priority_lamports.unwrap_or(100_000),
            }),
        })
    }
}

pub fn check_together(all: &[ChainConfig]) -> Result<(), String> {
    let repeated = all
        .iter()
        .enumerate()
        .find(|(index, one)| all[..*index].iter().any(|other| other.id == one.id));
    match repeated {
        Some((_, network)) => Err(format!("{} is given twice", network.id)),
        None if all.len() > MAX_NETWORKS => Err(format!("the limit is {MAX_NETWORKS}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    fn parse(network: &str) -> Result<Config, String> {
        Config::parse(&format!("[[networks]]\n{}", network.replace("; ", "\n")))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_name_means_the_same_as_the_id_with_every_fact_written_out() {
        let named = parse("id = ' Base Sepolia'; facilitator = 'https://f.example'").unwrap();
        let spelled = "id = 'eip155:84532'; facilitator = 'https://f.example/'; name = 'USDC'; version = '2'; \
                       asset = '0x036cbd53842c5426634e7929541ec2318f3dcf7e'";
        assert_eq!(parse(spelled).unwrap(), named);
    }

    #[test]
    fn the_deadline_fits_the_slowest_network_unless_it_is_written() {
        let deadline = |network: &str| {
            let config = parse(&format!("facilitator = 'http://f'; {network}")).unwrap();
            config.x402.chain_deadline().as_secs()
        };
        assert_eq!(deadline("id = 'base'"), 25);
        assert_eq!(deadline("id = 'ethereum'"), 53);
        assert_eq!(deadline("id = 'base'; confirmations = 20; block_time_ms = 3000"), 71);
        assert_eq!(deadline("id = 'ethereum'; [x402]; facilitator_timeout_ms = 9000"), 9);
        assert_eq!(deadline("id = 'ethereum'; [x402]; lease_ms = 40000"), 30);
    }

    #[test]
    fn a_network_that_cannot_work_says_what_it_lacks_and_never_shows_a_key() {
        let key = "ab".repeat(32);
        for (network, cause) in [
            ("id = 'base'; key_env = 'K'", "either"),
            ("id = 'base'; facilitator = 'http://f'; rpc = 'http://r'; key_env = 'K'", "either"),
            ("id = 'eip155:5'; facilitator = 'http://f'", "`asset`"),
            (
                "id = 'base'; facilitator = 'http://f'; asset = '0x209693Bc6afc0C5328bA36FaF03C514EF312287C'",
                "`name`",
            ),
            ("id = 'ledger'", "always there"),
            (&format!("id = 'base'; rpc = 'http://r'; key_env = '{key}'"), "not its value"),
            (
                "id = 'base'; facilitator = 'http://f'; [[networks]]; id = 'eip155:8453'; facilitator = 'http://f'",
                "twice",
            ),
        ] {
            let error = parse(network).unwrap_err();
            assert!(error.contains(cause) && !error.contains(&key), "{error}");
        }
    }
}
