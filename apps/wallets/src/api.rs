//! The operations under `/v1/wallets`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    ids,
    operation::{ById, Operation},
    page::PageQuery,
};
use farebox_wire::{Address, evm, networks::Family};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Registry,
    store::{self, Added},
};

const MAX_WALLETS: u32 = 10_000;

pub fn operations() -> Vec<Operation<Registry>> {
    vec![
        Operation::new(Method::POST, "/v1/wallets", create)
            .command("wallets create", "Add an address to receive at, or with a proof, to pay from")
            .fails(409, "Another org has linked the address, or this one has 10,000 wallets."),
        Operation::new(Method::GET, "/v1/wallets", list)
            .command("wallets list", "List your wallets"),
        Operation::new(Method::DELETE, "/v1/wallets/{id}", delete).command(
            "wallets delete",
            "Remove a wallet; its listings answer 503 until they name another",
        ),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"address": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C"}))]
struct WalletInput {
    /// An EVM or Solana address.
    address: String,
    /// The address's EIP-191 signature of `farebox:link:<org id>:<lower-case address>`.
    proof: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "id": "wal_5d1c0b7e2f9a48c3b6e1", "address": "0x209693Bc6afc0C5328bA36FaF03C514EF312287C",
    "linked": false, "createdAt": "2026-01-15T09:30:00Z",
}))]
struct Wallet {
    id: String,
    address: String,
    /// Whether the address can pay from the org's balance without an API key.
    linked: bool,
    created_at: String,
}

impl From<store::Wallet> for Wallet {
    fn from(wallet: store::Wallet) -> Self {
        let store::Wallet { id, address, linked, created_ms, .. } = wallet;
        Self { id, address, linked, created_at: rfc3339(created_ms) }
    }
}

farebox_kit::page_of!(WalletPage { wallets: Wallet });

async fn create(
    app: Arc<Registry>,
    caller: Principal,
    input: WalletInput,
) -> Result<Wallet, ApiError> {
    let org = caller.scope();
    let address = address(&input.address)?;
    if let Some(proof) = &input.proof {
        let signer = address
            .parse()
            .map_err(|_| ApiError::invalid("proof: only an EVM address can be linked"))?;
        check_proof(org, signer, proof)?;
    }
    let wallet = store::Wallet {
        id: ids::new_id("wal"),
        org: org.to_owned(),
        address,
        linked: input.proof.is_some(),
        created_ms: app.clock.wall_ms(),
    };
    match app.store.add(wallet, MAX_WALLETS).await? {
        Added::Wallet(wallet) => Ok(wallet.into()),
        Added::LinkedElsewhere => Err(ApiError::conflict(
            "another org has linked this address, and must delete its wallet first",
        )),
        Added::TooMany => Err(ApiError::conflict(format!("an org can hold {MAX_WALLETS} wallets"))),
    }
}

fn address(typed: &str) -> Result<String, ApiError> {
    // Hex digits alone are a mistyped EVM address, even if they also read as base58.
    let digits = typed.trim().trim_start_matches("0x").trim_start_matches("0X");
    let is_hex =
        digits.len() < typed.trim().len() || digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let address = if is_hex { Family::Evm } else { Family::Solana }.address(typed);
    match address.map_err(|problem| ApiError::invalid(format!("address: {problem}")))? {
        zero if zero.parse() == Ok(Address::ZERO) => {
            Err(ApiError::invalid("address: the zero address cannot receive money"))
        }
        address => Ok(address),
    }
}

fn check_proof(org: &str, address: Address, proof: &str) -> Result<(), ApiError> {
    if evm::recover_typed(evm::link_digest(org, address), proof) == Some(address) {
        return Ok(());
    }
    let message = evm::link_message(org, address);
    Err(ApiError::invalid(format!("proof: is not this address's EIP-191 signature of `{message}`")))
}

async fn list(
    app: Arc<Registry>,
    caller: Principal,
    query: PageQuery,
) -> Result<WalletPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.list(caller.scope().to_owned(), page).await?).into())
}

async fn delete(app: Arc<Registry>, caller: Principal, input: ById) -> Result<Wallet, ApiError> {
    let wallet = app.store.remove(caller.scope().to_owned(), input.id).await?;
    wallet.map(Wallet::from).ok_or_else(|| ApiError::not_found("wallet"))
}
