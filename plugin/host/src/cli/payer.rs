//! The buyer's side of x402: reads a challenge, and signs one of its terms.

use anyhow::{Context, Result};
use farebox_kit::Clock;
use farebox_wire::{
    B256, LEDGER_NETWORK, Usd,
    eip3009::SignedTransfer,
    evm::Signer,
    networks,
    x402::{self, PaymentPayload, PaymentRequired, Requirements},
};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::exit::Failure;

/// The JSON in an x402 header, if the header is there.
pub fn message(headers: &HeaderMap, name: &str) -> Result<Option<Value>> {
    let read = |value: &[u8]| anyhow::Ok(farebox_wire::json::parse(&x402::decode_header(value)?)?);
    headers
        .get(name)
        .map(|value| read(value.as_bytes()).with_context(|| format!("cannot read {name}")))
        .transpose()
}

/// The dollar price of `terms`. An unknown asset has none, so no limit could be held against it.
fn price(terms: &Requirements) -> Option<Usd> {
    let usdc = networks::find(&terms.network).filter(|_| terms.network.starts_with("eip155:"));
    let dollars = terms.network == LEDGER_NETWORK
        || usdc.is_some_and(|known| known.usdc.eq_ignore_ascii_case(&terms.asset));
    let known = terms.scheme == x402::EXACT && dollars;
    terms.amount.parse().ok().filter(|_| known).map(Usd::from_micros)
}

/// A `PAYMENT-SIGNATURE` value for the first terms of `challenge` that cost at most `max`, on
/// `network` if one is named.
pub fn sign(challenge: Value, signer: &Signer, max: Usd, network: Option<&str>) -> Result<String> {
    let challenge: PaymentRequired =
        serde_json::from_value(challenge).context("the challenge is not x402 version 2")?;
    let offered =
        || challenge.accepts.iter().filter(|terms| network.is_none_or(|id| id == terms.network));
    let priced = || offered().filter_map(|terms| Some((terms, price(terms)?)));
    let Some((terms, _)) = priced().find(|(_, price)| *price <= max) else {
        let message = match priced().map(|(_, price)| price).min() {
            Some(price) => {
                format!("the price is {price} USD, which is over --max {max}; nothing was paid")
            }
            None => {
                let networks: Vec<_> =
                    challenge.accepts.iter().map(|terms| terms.network.as_str()).collect();
                format!(
                    "this key cannot pay on what the server takes ({}); nothing was paid",
                    super::table::printable(&networks.join(", "))
                )
            }
        };
        return Err(Failure::new(402, message).into());
    };
    let now_secs = Clock::system().wall_ms() as u64 / 1000;
    let transfer = SignedTransfer::sign(signer, terms, B256::new(rand::random()), now_secs);
    let payload = transfer.context("the server's terms are incomplete")?.to_payload();
    Ok(x402::encode_header(&serde_json::to_string(&PaymentPayload::answering(
        &challenge, terms, payload,
    ))?))
}
