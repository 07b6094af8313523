//! `farebox sell`: a server with one listing, set up from the command line alone.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result};
use farebox::{Host, Options};
use farebox_chain::facilitator::{self, Unfit};
use farebox_kit::{
    Config,
    config::CDP_FACILITATOR,
    outbound::{self, HELLO},
};
use farebox_wire::{
    Usd,
    networks::{self, Family},
};
use reqwest::{Method, Url};
use serde_json::{Map, Value, json};

use super::{
    client::{Client, Connection, text},
    exit::Failure,
    serve,
};

const LISTINGS: &str = "/v1/marketplace/listings";

#[derive(clap::Args)]
pub struct Sell {
    /// The API to sell, such as http://127.0.0.1:3000
    #[arg(value_name = "UPSTREAM_URL")]
    upstream: String,
    /// US dollars for each request
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    price: Usd,
    /// A price for some routes, such as "POST /users/{id}/export=0.05"; 0 is free
    #[arg(long, value_name = "PATTERN=USD", value_parser = path_price)]
    path_price: Vec<(String, Usd)>,
    /// A route that costs nothing, such as /login
    #[arg(long, value_name = "PATTERN")]
    free_path: Vec<String>,
    /// The address that receives the USDC
    #[arg(long, value_name = "ADDRESS")]
    pay_to: String,
    /// A built-in network, such as base, base-sepolia, polygon, arbitrum or solana
    #[arg(long, value_parser = known_network)]
    network: String,
    /// The facilitator that verifies and broadcasts payments
    #[arg(long, value_name = "URL", value_parser = outbound::base_url, required_unless_present = "cdp")]
    facilitator: Option<Url>,
    /// Sign each request to it with CDP_API_KEY_ID and CDP_API_KEY_SECRET; by default it is then Coinbase's
    #[arg(long)]
    cdp: bool,
    /// A header for the facilitator, and the environment variable that holds its value
    #[arg(long, value_name = "HEADER=VARIABLE")]
    facilitator_header_env: Vec<String>,
    /// A node of the network, to check the facilitator against and to settle doubts
    #[arg(long, value_name = "URL", env = "FAREBOX_RPC", hide_env_values = true)]
    rpc: Option<String>,
    /// When money moves: before the upstream is called, or once it has succeeded
    #[arg(long, default_value = "upfront", value_parser = ["upfront", "authorization"])]
    flow: String,
    /// Whether Authorization goes to the API
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
    pass_authorization: bool,
    /// Keep the API's own CORS policy
    #[arg(long)]
    pass_cors: bool,
    /// The largest request body, up to 256 MiB [default: 8 MiB]
    #[arg(long, value_name = "BYTES")]
    max_body_bytes: Option<u32>,
    /// A name for its URL, which then ends in /r/SLUG
    #[arg(long)]
    slug: Option<String>,
    /// Shown to buyers
    #[arg(long, default_value = "", hide_default_value = true)]
    description: String,
    /// The address to listen on; a bare port is on 127.0.0.1
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8402")]
    listen: String,
    /// The origin that buyers use [default: from the listen address]
    #[arg(long, value_name = "URL", value_parser = outbound::base_url)]
    public_url: Option<Url>,
    /// The folder that remembers the payments and the listing's URL
    #[arg(long, value_name = "DIR", default_value = "farebox-sell")]
    data: PathBuf,
}

fn known_network(typed: &str) -> Result<String, String> {
    let id = networks::typed_id(typed)?;
    networks::find(&id)
        .map(|_| id)
        .ok_or_else(|| "it is not built in; use `farebox serve` with a config".into())
}

fn path_price(typed: &str) -> Result<(String, Usd), String> {
    let (pattern, price) = typed.rsplit_once('=').ok_or("write PATTERN=USD")?;
    Ok((pattern.into(), price.parse().map_err(|error| format!("{error}"))?))
}

fn bad(flag: &str, problem: impl std::fmt::Display) -> Failure {
    Failure::new(400, format!("{flag}: {problem}"))
}

/// It is the only way to pay here, so one that can never work is an error. The server logs one
/// that is only down.
async fn check_facilitator(config: &str) -> Result<()> {
    for network in &Config::parse(config)?.networks {
        let client = facilitator::Client::new(network).map_err(anyhow::Error::from_boxed)?;
        if let Some(client) = client
            && let Err(Unfit::Setup(problem)) = client.check().await
        {
            return Err(bad("--facilitator", problem).into());
        }
    }
    Ok(())
}

impl Sell {
    pub async fn run(mut self) -> Result<()> {
        let family = Family::of_network(&self.network).unwrap_or(Family::Evm);
        self.pay_to = family.address(&self.pay_to).map_err(|problem| bad("--pay-to", problem))?;
        let mut options = Options::new(&self.data, &self.listen);
        let config = self.config()?;
        check_facilitator(&config).await?;
        options.config_text = Some(config);
        serve::run_until_signalled(options, async |host| self.list(host).await).await
    }

    fn config(&self) -> Result<String> {
        let mut allowed = Vec::new();
        if self.upstream != HELLO {
            let url = outbound::base_url(&self.upstream)
                .map_err(|problem| bad("UPSTREAM_URL", problem))?;
            let addresses =
                url.socket_addrs(|| None).map_err(|error| bad("UPSTREAM_URL", error))?;
            allowed.extend(addresses.iter().map(|address| address.ip().to_string()));
        }
        let headers = self
            .facilitator_header_env
            .iter()
            .map(|pair| pair.split_once('=').map(|(name, env)| (name.into(), env.into())));
        let headers = headers
            .collect::<Option<Map<_, _>>>()
            .ok_or_else(|| bad("--facilitator-header-env", "write HEADER=VARIABLE"))?;
        let facilitator = self.facilitator.as_ref().map_or(CDP_FACILITATOR, Url::as_str);
        let is_coinbases =
            facilitator.trim_end_matches('/') == CDP_FACILITATOR && headers.is_empty();
        let mut network = json!({"id": self.network, "facilitator": facilitator, "facilitator_headers_env": headers});
        if self.cdp || is_coinbases {
            network["cdp"] =
                json!({"key_id_env": "CDP_API_KEY_ID", "key_secret_env": "CDP_API_KEY_SECRET"});
        }
        if let Some(rpc) = &self.rpc {
            network["rpc"] =
                outbound::http_url(rpc).map_err(|problem| bad("--rpc", problem))?.as_str().into();
        }
        let mut config = json!({"beta": ["x402"], "gateway": {"allow_upstreams": allowed}, "networks": [network]});
        if let Some(url) = &self.public_url {
            config["public_url"] = url.as_str().into();
        }
        Ok(toml::to_string(&config)?)
    }

    /// Creates the listing, or brings the last run's up to date so that its URL stays the same.
    async fn list(&self, host: &Host) -> Result<()> {
        let key_file = self.data.join("admin.key");
        let key = fs::read_to_string(&key_file).with_context(|| key_file.display().to_string())?;
        let admin =
            Client::new(&Connection { server: host.url().parse()?, as_org: None })?.with_key(&key);
        let wallet = admin.post("/v1/wallets", json!({"address": self.pay_to})).await?;
        let terms = json!({
            "name": "farebox sell", "price": self.price, "wallet": wallet["id"], "upstream": self.upstream,
            "rails": [self.network], "flow": self.flow, "description": self.description, "slug": self.slug,
            "pathPrices": BTreeMap::from_iter(self.path_price.clone()), "freePaths": self.free_path,
            "passAuthorization": self.pass_authorization, "passCors": self.pass_cors,
            "maxBodyBytes": self.max_body_bytes.unwrap_or(0),
        });
        let earlier = admin.get(LISTINGS).await?["listings"].take();
        let earlier = earlier
            .as_array()
            .into_iter()
            .flatten()
            .find(|listing| listing["name"] == terms["name"]);
        let listing: Value = match earlier {
            Some(listing) => {
                admin
                    .send(
                        admin
                            .request(Method::PATCH, &format!("{LISTINGS}/{}", text(listing, "id")))
                            .json(&terms),
                    )
                    .await?
            }
            None => admin.post(LISTINGS, terms).await?,
        };
        println!("Selling at {}", text(&listing, "url"));
        let has_routes = !(self.path_price.is_empty() && self.free_path.is_empty());
        let which =
            if has_routes { "to a priced path below it" } else { "to it, or to a path below it," };
        println!(
            "Each request {which} pays {} USDC to {}.",
            text(&listing, "priceRange"),
            self.pay_to
        );
        println!("For the receipts, with FAREBOX_API_KEY from {}:", key_file.display());
        println!("  farebox x402 settlements list --role payee --server {}", host.url());
        Ok(())
    }
}
