//! A buyer's private key, and how it signs the `exact` scheme on its kind of chain.

use std::str::FromStr;

use anyhow::{Context, Result};
use farebox_kit::{Clock, ids, outbound::root_cause};
use farebox_wire::{
    B256,
    eip3009::SignedTransfer,
    evm::Signer,
    networks::{self, Family},
    permit2::SignedPermit,
    solana::{Key, Keypair, Payment},
    x402::{self, Requirements},
};
use reqwest::Url;
use serde_json::{Value, json};

use super::{client::Client, exit::Failure};

const INCOMPLETE: &str = "the server's terms are incomplete; nothing was paid";

pub enum Wallet {
    Evm(Signer),
    Solana(Box<Keypair>),
}

impl FromStr for Wallet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse(), text.parse()) {
            (Ok(signer), _) => Ok(Self::Evm(signer)),
            (_, Ok(keypair)) => Ok(Self::Solana(Box::new(keypair))),
            (Err(evm), Err(solana)) => Err(format!("{evm}; {solana}")),
        }
    }
}

impl Wallet {
    pub fn address(&self) -> String {
        match self {
            Self::Evm(signer) => signer.address().to_string(),
            Self::Solana(keypair) => keypair.key().to_string(),
        }
    }

    pub fn can_sign(&self, terms: &Requirements) -> bool {
        let family = match self {
            Self::Evm(_) => Family::Evm,
            Self::Solana(_) => Family::Solana,
        };
        let method = match terms.scheme.as_str() {
            x402::EXACT => "eip3009",
            x402::UPTO if family == Family::Evm => "permit2",
            _ => return false,
        };
        Family::of_network(&terms.network) == Some(family)
            && terms.extra.get("assetTransferMethod").is_none_or(|named| named == method)
    }

    /// The `payload` of a payment.
    pub async fn sign(
        &self,
        terms: &Requirements,
        client: &Client,
        solana_rpc: Option<&Url>,
    ) -> Result<Value> {
        match self {
            Self::Evm(signer) => {
                let now_secs = Clock::system().wall_ms() as u64 / 1000;
                let nonce = B256::new(rand::random());
                let payload = match terms.scheme == x402::UPTO {
                    true => {
                        SignedPermit::sign(signer, terms, nonce, now_secs).map(|it| it.to_payload())
                    }
                    false => SignedTransfer::sign(signer, terms, nonce, now_secs)
                        .map(|it| it.to_payload()),
                };
                payload.context(INCOMPLETE)
            }
            Self::Solana(keypair) => {
                let offered =
                    terms.extra.get("recentBlockhash").and_then(|hash| hash.as_str()?.parse().ok());
                let blockhash = match offered {
                    Some(offered) => offered,
                    None => {
                        latest_blockhash(
                            client,
                            solana_rpc.map_or(public_node(&terms.network), Url::as_str),
                        )
                        .await?
                    }
                };
                let payment = Payment::sign(keypair, terms, blockhash, &ids::new_id("pay"));
                Ok(payment.context(INCOMPLETE)?.to_payload())
            }
        }
    }
}

fn public_node(network: &str) -> &'static str {
    match networks::find(network).map(|known| known.name) {
        Some("solana") => "https://api.mainnet-beta.solana.com",
        _ => "https://api.devnet.solana.com",
    }
}

/// The node's URL can hold a key, so no message repeats it.
async fn latest_blockhash(client: &Client, node: &str) -> Result<Key, Failure> {
    let failed = |why: String| {
        Failure::new(
            503,
            format!(
                "the Solana node gave no blockhash ({why}), so nothing was paid; name another with --solana-rpc"
            ),
        )
    };
    // Finalized, so that the facilitator's node knows it too.
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "getLatestBlockhash", "params": [{"commitment": "finalized"}]});
    let answer = async {
        client.http.post(node).json(&call).send().await?.error_for_status()?.json::<Value>().await
    };
    let answer =
        answer.await.map_err(|error| failed(root_cause(&error.without_url()).to_string()))?;
    let blockhash =
        answer["result"]["value"]["blockhash"].as_str().and_then(|hash| hash.parse().ok());
    blockhash.ok_or_else(|| failed("its answer has none".into()))
}
