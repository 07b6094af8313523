//! Reads Solana, at the `confirmed` commitment.

use std::ops::RangeInclusive;

use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_kit::config::ChainConfig;
use farebox_wire::{
    SettlementId,
    solana::{Key, Payment, TOKEN_PROGRAMS, TokenTransfer, Transaction},
    x402::Reason,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Chain, Fate, Rpc, RpcError, Sighting};

/// A blockhash lasts about a minute. Once the chain is this far on, "not valid" cannot mean "too new
/// for this node".
const SURELY_OLD_MS: i64 = 120_000;
/// Most transactions land sooner, and cost no calls about their expiry.
const LOOK_AFTER_MS: i64 = 2_000;
/// The payer's transactions are listed in pages, newest first.
const PAGE: usize = 1_000;
const MAX_PAGES: usize = 100;
/// A blockhash lasts 150 blocks, so a payment lands within this many slots of being seen, or never.
const LANDING_SLOTS: u64 = 3_000;
/// A transaction of a later version than was asked for. No payment that we take is one.
const UNSUPPORTED_VERSION: i64 = -32015;
const MINT_DECIMALS_AT: usize = 44;
const ACCOUNT_AMOUNT_AT: usize = 64;
const ACCOUNT_STATE_AT: usize = 108;
const INITIALIZED: u8 = 1;

/// The `errorReason` for a transaction whose blockhash ran out.
pub const EXPIRED: &str = "invalid_exact_svm_transaction_expired";

/// An answer that comes with its slot.
#[derive(Deserialize)]
pub struct InContext<T> {
    pub context: AtSlot,
    pub value: T,
}

#[derive(Deserialize)]
pub struct AtSlot {
    pub slot: u64,
}

#[derive(Deserialize)]
pub struct Account {
    owner: String,
    data: (String, String),
}

impl Account {
    fn field<const N: usize>(&self, at: usize) -> Option<[u8; N]> {
        let is_token = self.owner.parse().is_ok_and(|owner| TOKEN_PROGRAMS.contains(&owner));
        STANDARD.decode(&self.data.0).ok().filter(|_| is_token)?.get(at..)?.first_chunk().copied()
    }

    /// Whether it is an unfrozen account that `transfer` can draw on by its owner's signature.
    pub fn is_source_of(&self, transfer: &TokenTransfer) -> bool {
        self.owner.parse() == Ok(transfer.program)
            && [self.field(0), self.field(32)]
                == [Some(transfer.mint.0), Some(transfer.authority.0)]
            && self.field(ACCOUNT_STATE_AT) == Some([INITIALIZED])
    }

    /// None if it is not a token account.
    pub fn tokens(&self) -> Option<u64> {
        self.field(ACCOUNT_AMOUNT_AT).map(u64::from_le_bytes)
    }
}

#[derive(Deserialize)]
struct Listed {
    signature: String,
    slot: u64,
}

#[derive(Deserialize)]
struct Landed {
    slot: u64,
    transaction: (String, String),
    meta: Value,
}

impl Rpc {
    pub async fn account(&self, key: Key) -> Result<Option<Account>, RpcError> {
        let params = json!([key.to_string(), {"encoding": "base64", "commitment": "confirmed"}]);
        Ok(self.call::<InContext<_>>("getAccountInfo", params).await?.value)
    }

    /// A slot by which a transaction that was seen at `seen_ms` could no longer land, if there is
    /// one. Only a node that has reached that slot can say that it never did.
    pub async fn expired_by(
        &self,
        transaction: &Transaction,
        seen_ms: i64,
        wall_ms: i64,
    ) -> Result<Option<u64>, RpcError> {
        if wall_ms - seen_ms < LOOK_AFTER_MS {
            return Ok(None);
        }
        let slot = self.slot().await?;
        let chain_secs: i64 = self.call("getBlockTime", json!([slot])).await?;
        let params = json!([transaction.blockhash().to_string(), {"commitment": "confirmed", "minContextSlot": slot}]);
        let old = chain_secs.saturating_mul(1000) - seen_ms >= SURELY_OLD_MS;
        Ok((old && !self.call::<InContext<bool>>("isBlockhashValid", params).await?.value)
            .then_some(slot))
    }

    pub(crate) async fn slot(&self) -> Result<u64, RpcError> {
        self.call("getSlot", json!([{"commitment": "confirmed"}])).await
    }
}

pub(crate) async fn check(rpc: &Rpc, config: &ChainConfig) -> Result<(), RpcError> {
    let genesis: String = rpc.call("getGenesisHash", json!([])).await?;
    if !format!("solana:{genesis}").starts_with(&config.id) {
        return Err(RpcError::Mismatch(format!("the node's genesis hash is {genesis}")));
    }
    let mint = rpc.account(config.asset.parse().unwrap_or(Key([0; 32]))).await?;
    match mint.and_then(|mint| mint.field(MINT_DECIMALS_AT)) {
        Some([6]) => Ok(()),
        _ => Err(RpcError::Mismatch(format!("{} is not a six-decimal token mint", config.asset))),
    }
}

impl Chain {
    /// A transaction is named by its fee payer's signature, which we may not know. It is then
    /// looked for among those of the payer's token account.
    pub(crate) async fn solana_fate(
        &self,
        payment: &Payment,
        seen: Sighting,
        hint: Option<&str>,
        wall_ms: i64,
    ) -> Result<Fate, RpcError> {
        let rpc = self.rpc().await?;
        if let Some(hint) = hint
            && let Ok(Some(decided @ (Fate::Paid { .. } | Fate::Dead { .. }))) =
                landed(rpc, hint, payment, seen).await
        {
            return Ok(decided);
        }
        // Asked first, so that it cannot land between the search and the verdict.
        let expired = rpc.expired_by(&payment.0, seen.wall_ms, wall_ms).await?;
        let id = SettlementId(payment.message_hash());
        let slots =
            self.searches.resume_at(id).unwrap_or(seen.height + 1)..=seen.height + LANDING_SLOTS;
        let (history, is_whole) =
            history(rpc, payment, slots, expired.unwrap_or(seen.height)).await?;
        for listed in history.iter().rev() {
            if let Some(fate) = landed(rpc, &listed.signature, payment, seen).await? {
                return Ok(fate);
            }
            if is_whole {
                self.searches.reached(id, listed.slot);
            }
        }
        Ok(if expired.is_some() && is_whole {
            Fate::Dead { reason: EXPIRED }
        } else {
            Fate::Unspent
        })
    }
}

/// The transactions of the payer's token account in `slots`, newest first, and whether that is all
/// of them. The node must have reached the slot `as_of`.
async fn history(
    rpc: &Rpc,
    payment: &Payment,
    slots: RangeInclusive<u64>,
    as_of: u64,
) -> Result<(Vec<Listed>, bool), RpcError> {
    let source = payment.transfer().map(|transfer| transfer.source.to_string());
    let mut options = json!({"limit": PAGE, "commitment": "confirmed", "minContextSlot": as_of});
    let mut found = Vec::new();
    for _ in 0..MAX_PAGES {
        let page: Vec<Listed> =
            rpc.call("getSignaturesForAddress", json!([source, options])).await?;
        // A provider may give less than a full page, so only an empty one ends the list.
        let oldest = page.last().filter(|oldest| oldest.slot >= *slots.start());
        let before = oldest.map(|oldest| oldest.signature.clone());
        found.extend(page.into_iter().filter(|listed| slots.contains(&listed.slot)));
        let Some(before) = before else { return Ok((found, true)) };
        options["before"] = before.into();
    }
    Ok((found, false))
}

/// None if the transaction called `name` is not this payment.
async fn landed(
    rpc: &Rpc,
    name: &str,
    payment: &Payment,
    seen: Sighting,
) -> Result<Option<Fate>, RpcError> {
    let options = json!({"encoding": "base64", "commitment": "confirmed", "maxSupportedTransactionVersion": 0});
    let landed: Landed = match rpc.call("getTransaction", json!([name, options])).await {
        Ok(Some(landed)) => landed,
        Ok(None) => return Ok(Some(Fate::Unconfirmed)),
        Err(RpcError::Refused { code: UNSUPPORTED_VERSION, .. }) => return Ok(None),
        Err(error) => return Err(error),
    };
    let transaction =
        STANDARD.decode(&landed.transaction.0).ok().and_then(|bytes| Transaction::decode(&bytes));
    let same = transaction.is_some_and(|transaction| transaction.message() == payment.0.message());
    Ok(same.then(|| match landed.meta.get("err") {
        Some(Value::Null) if landed.slot > seen.height => Fate::Paid { transaction: name.into() },
        Some(_) => Fate::Dead { reason: Reason::InvalidTransactionState.as_str() },
        None => Fate::Unconfirmed,
    }))
}
