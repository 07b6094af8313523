//! `farebox signer`: the private key that signs payments.

use std::path::PathBuf;

use anyhow::{Context, Result};
use farebox_kit::{ids, secret_file};
use farebox_wire::{evm::Signer, solana::Keypair};
use serde_json::json;

use super::{
    client::{Client, Connection, text},
    exit::Failure,
    table,
    wallet::Wallet,
};

#[derive(clap::Subcommand)]
pub enum SignerCommand {
    /// Write a new private key to a file, and print its address
    New {
        file: PathBuf,
        /// Make a key for Solana, instead of one for the ledger and EVM chains
        #[arg(long)]
        solana: bool,
    },
    /// Let a key pay from your org's balance without an API key
    Link {
        #[command(flatten)]
        key: KeySource,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct KeySource {
    /// A file that holds the private key: hex for the ledger and EVM chains, or a Solana key [default: the variable FAREBOX_PRIVATE_KEY]
    #[arg(long, value_name = "FILE", env = "FAREBOX_KEY_FILE")]
    key_file: Option<PathBuf>,
}

impl KeySource {
    pub fn load(&self) -> Result<Option<Wallet>> {
        let (source, key) = match (&self.key_file, std::env::var("FAREBOX_PRIVATE_KEY")) {
            (Some(file), _) => {
                let source = file.display().to_string();
                let key = std::fs::read_to_string(file)
                    .with_context(|| format!("cannot read {source}"))?;
                (source, key)
            }
            (None, Ok(key)) => ("FAREBOX_PRIVATE_KEY".into(), key),
            (None, Err(_)) => return Ok(None),
        };
        Ok(Some(key.parse().map_err(|error| Failure::new(400, format!("{source}: {error}")))?))
    }
}

pub fn no_key() -> Failure {
    Failure::new(
        400,
        "no signing key; pass --key-file or set FAREBOX_PRIVATE_KEY (`farebox signer new FILE` makes one)",
    )
}

pub fn throwaway() -> Result<Signer> {
    Ok(Signer::from_secret(rand::random())?)
}

impl SignerCommand {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::New { file, solana } => {
                let secret = match solana {
                    true => Keypair::from_seed(rand::random()).to_secret(),
                    false => ids::new_secret("0x"),
                };
                let address = secret.parse::<Wallet>().map_err(anyhow::Error::msg)?.address();
                secret_file::create(&file, &secret)
                    .with_context(|| format!("cannot create {}", file.display()))?;
                println!("{address}");
                Ok(())
            }
            Self::Link { key, json, connection } => {
                let Wallet::Evm(signer) = key.load()?.ok_or_else(no_key)? else {
                    let message = "a Solana key cannot pay from a balance; `farebox signer new FILE` makes one that can";
                    return Err(Failure::new(400, message).into());
                };
                let client = Client::new(&connection)?;
                let own = text(&client.get("/v1/iam/me").await?, "org");
                let proof = signer.link_proof(&connection.as_org.unwrap_or(own));
                let wallet = json!({"address": signer.address().to_string(), "proof": proof});
                table::print(&client.post("/v1/wallets", wallet).await?, &[], json)
            }
        }
    }
}
