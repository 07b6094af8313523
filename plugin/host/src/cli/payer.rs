//! The buyer's side of x402: reads a challenge, chooses one of its terms, and signs them.

use std::time::Duration;

use anyhow::{Context, Result};
use farebox_kit::identity;
use farebox_wire::{
    LEDGER_NETWORK, Usd,
    evm::Signer,
    networks,
    x402::{self, Requirements, identifier, v1},
};
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    client::{Client, Connection},
    exit::Failure,
    signer::{self, KeySource},
    table::printable,
    wallet::Wallet,
};

/// A payment with no outcome is sent this often, and never signed again.
pub const MAX_SENDS: u32 = 6;
pub const RESEND_AFTER: Duration = Duration::from_secs(2);

/// The flags of a command that pays.
#[derive(clap::Args)]
pub struct Paying {
    /// The most to pay for one request, in US dollars
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    max: Usd,
    /// Pay only on this network, such as `ledger` or `base` [default: the first that is offered]
    #[arg(long, value_parser = networks::typed_id)]
    network: Option<String>,
    #[command(flatten)]
    key: KeySource,
    /// The node that gives a Solana payment its blockhash [default: the network's public node]
    #[arg(long, value_name = "URL", env = "FAREBOX_SOLANA_RPC", hide_env_values = true)]
    solana_rpc: Option<Url>,
    #[command(flatten)]
    connection: Connection,
}

impl Paying {
    /// A client for `url`, and who pays there. Having nobody to pay is a failure only once a
    /// payment is asked for.
    pub fn open(&self, url: &Url) -> Result<(Client, Result<Payer>)> {
        let mut client = Client::new(&self.connection)?;
        // The API key is for our own server only.
        let is_withheld =
            client.api_key.take_if(|_| url.origin() != client.server.origin()).is_some();
        let wallet = self.key.load()?;
        let network = self.network.clone().or(wallet.is_none().then(|| LEDGER_NETWORK.into()));
        let wallet = wallet.map_or_else(|| stand_in(&client, network.as_deref(), is_withheld), Ok);
        let (max, solana_rpc) = (self.max, self.solana_rpc.clone());
        Ok((client, wallet.map(|wallet| Payer { wallet, max, network, solana_rpc })))
    }
}

/// The wallet of a buyer who has given none.
fn stand_in(client: &Client, network: Option<&str>, key_is_withheld: bool) -> Result<Wallet> {
    // On the ledger the API key says who pays. The signer is the same on each run, since an
    // idempotency key and an unserved payment both belong to one signer.
    if let Some(api_key) = client.api_key.as_ref().filter(|_| network == Some(LEDGER_NETWORK)) {
        let secret = Sha256::new_with_prefix("farebox pay signer:").chain_update(api_key);
        return Ok(Wallet::Evm(Signer::from_secret(secret.finalize().into())?));
    }
    if !key_is_withheld {
        return Err(signer::no_key().into());
    }
    let message = format!(
        "FAREBOX_API_KEY is sent only to FAREBOX_URL ({}); set that, or pass --key-file",
        client.server
    );
    Err(Failure::new(400, message).into())
}

/// The headers of a request that may have to be paid for: the buyer's `own`, and the API key.
pub fn headers(client: &Client, own: &[(HeaderName, HeaderValue)]) -> Result<HeaderMap> {
    let mut headers: HeaderMap = own.iter().cloned().collect();
    // This also keeps a key with `autoPay` from paying before `--max` has been checked.
    headers.entry("accept-payment").or_insert(HeaderValue::from_static("x402/exact"));
    if let Some(api_key) = &client.api_key {
        let (name, value) = match headers.contains_key(AUTHORIZATION) {
            true => (identity::KEY, api_key.clone()),
            false => (AUTHORIZATION, format!("Bearer {api_key}")),
        };
        headers.insert(name, value.parse().context("FAREBOX_API_KEY is not an API key")?);
    }
    Ok(headers)
}

/// The JSON in an x402 header, if the header is there.
pub fn message(headers: &HeaderMap, name: &str) -> Result<Option<Value>> {
    let read = |value: &[u8]| anyhow::Ok(farebox_wire::json::parse(&x402::decode_header(value)?)?);
    headers
        .get(name)
        .map(|value| read(value.as_bytes()).with_context(|| format!("cannot read {name}")))
        .transpose()
}

pub struct Payer {
    wallet: Wallet,
    max: Usd,
    network: Option<String>,
    solana_rpc: Option<Url>,
}

/// The terms of a challenge that a payer will pay.
pub struct Choice<'a> {
    challenge: &'a Value,
    /// The entry of `accepts` as it came, to be echoed whole.
    entry: &'a Value,
    pub terms: Requirements,
    pub price: Usd,
}

impl Payer {
    pub fn new(signer: Signer, max: Usd) -> Self {
        Self { wallet: Wallet::Evm(signer), max, network: None, solana_rpc: None }
    }

    /// A `PAYMENT-SIGNATURE` value that pays `challenge`.
    pub async fn pay(&self, client: &Client, challenge: &Value) -> Result<String> {
        let payment = self.sign(client, &self.choose(challenge)?, None).await?;
        Ok(x402::encode_header(&payment.to_string()))
    }

    /// The first terms that the wallet can sign, and that cost no more than the maximum.
    pub fn choose<'a>(&self, challenge: &'a Value) -> Result<Choice<'a>, Failure> {
        let entries = || challenge["accepts"].as_array().into_iter().flatten();
        let choice = |entry: &'a Value| {
            let terms = match challenge["x402Version"].as_u64()? {
                v1::VERSION => v1::terms_of(entry)?,
                x402::VERSION => serde_json::from_value(entry.clone()).ok()?,
                _ => return None,
            };
            let is_wanted = self.network.as_ref().is_none_or(|id| *id == terms.network);
            let price = price(&terms).filter(|_| is_wanted && self.wallet.can_sign(&terms))?;
            Some(Choice { challenge, entry, terms, price })
        };
        let max = self.max;
        entries().filter_map(choice).find(|choice| choice.price <= max).ok_or_else(|| {
            let why = match entries().filter_map(choice).map(|choice| choice.price).min() {
                Some(price) => format!("the price is {price} USD, which is over --max {max}"),
                None => {
                    let networks: Vec<_> =
                        entries().filter_map(|entry| entry["network"].as_str()).collect();
                    format!(
                        "this key cannot pay on what the server takes ({})",
                        printable(&networks.join(", "))
                    )
                }
            };
            Failure::new(402, format!("{why}; nothing was paid"))
        })
    }

    /// The payment, in the version of its challenge. Where the server offers `payment-identifier`,
    /// `id` lets the same payment fetch a lost answer again.
    pub async fn sign(
        &self,
        client: &Client,
        choice: &Choice<'_>,
        id: Option<&str>,
    ) -> Result<Value> {
        let Choice { challenge, entry, terms, .. } = choice;
        let payload = self.wallet.sign(terms, client, self.solana_rpc.as_ref()).await?;
        if challenge["x402Version"] == v1::VERSION {
            return Ok(
                json!({"x402Version": v1::VERSION, "scheme": terms.scheme, "network": entry["network"], "payload": payload}),
            );
        }
        let mut payment =
            json!({"x402Version": x402::VERSION, "accepted": entry, "payload": payload});
        for echoed in
            ["resource", "extensions"].into_iter().filter(|name| challenge[name].is_object())
        {
            payment[echoed] = challenge[echoed].clone();
        }
        let info = payment.pointer_mut(&format!("/extensions/{}/info", identifier::NAME));
        if let Some((Value::Object(info), id)) = info.zip(id) {
            info.insert("id".into(), id.into());
        }
        Ok(payment)
    }
}

/// The dollar price of `terms`. An unknown asset has none, so no limit could be held against it.
fn price(terms: &Requirements) -> Option<Usd> {
    let is_usdc = |usdc: &str| {
        usdc == terms.asset || usdc.starts_with("0x") && usdc.eq_ignore_ascii_case(&terms.asset)
    };
    let dollars = terms.network == LEDGER_NETWORK
        || networks::find(&terms.network).is_some_and(|known| is_usdc(known.usdc));
    terms.amount.parse().ok().filter(|_| dollars).map(Usd::from_micros)
}
