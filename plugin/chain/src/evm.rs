//! Reads an EVM chain.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{Eip712Domain, SolCall, SolEvent};
use farebox_kit::config::ChainConfig;
use farebox_wire::{
    SettlementId, eip3009::TransferWithAuthorization as Authorization, x402::Reason,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Chain, Fate, NONCE_USED, Rpc, RpcError, abi};

/// A reorganisation can put a transfer this far below the block at which it was seen unspent.
const REORG_MARGIN: u64 = 64;
/// In one go. The next goes on from there.
const MAX_LOG_QUERIES: usize = 100;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub number: U64,
    pub timestamp: U64,
    #[serde(default)]
    pub base_fee_per_gas: U64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    transaction_hash: B256,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TxReceipt {
    pub transaction_hash: B256,
    pub block_number: U64,
    logs: Vec<Log>,
}

impl TxReceipt {
    /// How much of `token` its transfers took from one address to another.
    pub(crate) fn moved(&self, token: Address, from: Address, to: Address) -> u128 {
        let topics = [abi::Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()];
        let transfers = self.logs.iter().filter(|log| log.address == token && log.topics == topics);
        transfers
            .filter_map(|log| U256::try_from_be_slice(&log.data))
            .map(|value| u128::from(value.saturating_to::<u64>()))
            .sum()
    }

    /// Whether `token` used the authorization, and in its next log moved just what that says. A
    /// transfer elsewhere in the transaction could be another payment of the same size.
    pub fn pays(&self, token: Address, signed: &Authorization) -> bool {
        let used = abi::AuthorizationUsed { authorizer: signed.from, nonce: signed.nonce }
            .encode_log_data();
        let moved = abi::Transfer { from: signed.from, to: signed.to, value: signed.value }
            .encode_log_data();
        let logs = self.logs.iter().filter(|log| log.address == token);
        let logs: Vec<_> = logs.map(|log| (&log.topics[..], &log.data)).collect();
        logs.array_windows()
            .any(|pair| *pair == [(used.topics(), &used.data), (moved.topics(), &moved.data)])
    }
}

impl Rpc {
    /// Runs a function at `block`, without a transaction.
    pub async fn view<C: SolCall>(
        &self,
        contract: Address,
        call: C,
        block: Value,
    ) -> Result<C::Return, RpcError> {
        let params = json!([{"to": contract, "data": Bytes::from(call.abi_encode())}, block]);
        let returned: Bytes = self.call("eth_call", params).await?;
        C::abi_decode_returns(&returned)
            .map_err(|_| RpcError::Mismatch(format!("{contract} has no {}", C::SIGNATURE)))
    }

    pub async fn block(&self, which: Value) -> Result<Block, RpcError> {
        self.call("eth_getBlockByNumber", json!([which, false])).await
    }

    pub async fn receipt(&self, hash: B256) -> Result<Option<TxReceipt>, RpcError> {
        self.call("eth_getTransactionReceipt", json!([hash])).await
    }

    pub async fn has_code(&self, address: Address) -> Result<bool, RpcError> {
        Ok(!self.call::<Bytes>("eth_getCode", json!([address, "latest"])).await?.is_empty())
    }
}

pub(crate) async fn check(rpc: &Rpc, config: &ChainConfig) -> Result<(), RpcError> {
    let chain_id: U64 = rpc.call("eth_chainId", json!([])).await?;
    if config.id != format!("eip155:{chain_id}") {
        return Err(RpcError::Mismatch(format!("the node's chain id is {chain_id}")));
    }
    let (token, (name, version)) =
        (config.asset.parse().unwrap_or_default(), config.domain.clone().unwrap_or_default());
    let wrong_token = format!(
        "{token} is not a six-decimal token with the EIP-712 name {name:?} and version {version:?}"
    );
    let domain = Eip712Domain::new(
        Some(name.into()),
        Some(version.into()),
        Some(U256::from(chain_id)),
        Some(token),
        None,
    );
    let facts = tokio::try_join!(
        rpc.view(token, abi::DOMAIN_SEPARATORCall, json!("latest")),
        rpc.view(token, abi::decimalsCall, json!("latest")),
    );
    match facts {
        Ok(facts) if facts == (domain.separator(), 6) => Ok(()),
        Err(error) if !matches!(error, RpcError::Mismatch(_)) && !error.is_revert() => Err(error),
        _ => Err(RpcError::Mismatch(wrong_token)),
    }
}

impl Chain {
    /// The token's address, on an EVM chain.
    pub fn token(&self) -> Address {
        self.config.asset.parse().unwrap_or_default()
    }

    pub async fn is_spent(&self, signed: &Authorization, block: Value) -> Result<bool, RpcError> {
        let call = abi::authorizationStateCall { authorizer: signed.from, nonce: signed.nonce };
        self.rpc().await?.view(self.token(), call, block).await
    }

    pub(crate) async fn unspent_at(&self, signed: &Authorization) -> Result<Option<u64>, RpcError> {
        let height = self.rpc().await?.call::<U64>("eth_blockNumber", json!([]));
        let (height, spent) = tokio::try_join!(height, self.is_spent(signed, json!("latest")))?;
        Ok((!spent).then(|| height.to()))
    }

    /// Reads the transaction that a facilitator names, which needs no search of logs. None unless
    /// it pays the authorization.
    pub(crate) async fn named_fate(
        &self,
        signed: &Authorization,
        named: Option<&str>,
    ) -> Option<Fate> {
        let (hash, rpc) = (named?.parse().ok()?, self.rpc().await.ok()?);
        let receipt =
            rpc.receipt(hash).await.ok()?.filter(|receipt| receipt.pays(self.token(), signed))?;
        let depth = self.config.confirmations;
        let is_deep = depth == 1 || {
            let head: U64 = rpc.call("eth_blockNumber", json!([])).await.ok()?;
            receipt.block_number.to::<u64>() + depth <= head.to::<u64>() + 1
        };
        Some(if is_deep { Fate::Paid { transaction: hash.to_string() } } else { Fate::Unconfirmed })
    }

    /// What became of an authorization that was unspent at the block `seen`, as of the block `head`.
    /// Naming that block makes a node that lags fail, instead of answering for an older one.
    pub async fn evm_fate(
        &self,
        signed: &Authorization,
        seen: u64,
        head: Value,
    ) -> Result<Fate, RpcError> {
        let rpc = self.rpc().await?;
        let head = rpc.block(head).await?;
        let confirmed = head.number.saturating_sub(U64::from(self.config.confirmations - 1));
        // Asked by number, so that the state and the time below are of the same chain.
        if !self.is_spent(signed, json!(head.number)).await? {
            let settled =
                if confirmed == head.number { head } else { rpc.block(json!(confirmed)).await? };
            let expired = U256::from(settled.timestamp) >= signed.validBefore;
            return Ok(if expired {
                Fate::Dead { reason: Reason::Expired.as_str() }
            } else {
                Fate::Unspent
            });
        }
        let Some(spending) = self.spending(signed, seen, head.number.to()).await? else {
            return Ok(Fate::Unconfirmed);
        };
        Ok(match rpc.receipt(spending).await?.filter(|receipt| receipt.block_number <= confirmed) {
            Some(receipt) if receipt.pays(self.token(), signed) => {
                Fate::Paid { transaction: spending.to_string() }
            }
            Some(_) => Fate::Dead { reason: NONCE_USED },
            None => Fate::Unconfirmed,
        })
    }

    /// The transaction that used or cancelled the authorization.
    async fn spending(
        &self,
        signed: &Authorization,
        seen: u64,
        head: u64,
    ) -> Result<Option<B256>, RpcError> {
        let events =
            [abi::AuthorizationUsed::SIGNATURE_HASH, abi::AuthorizationCanceled::SIGNATURE_HASH];
        let topics = json!([events, signed.from.into_word(), signed.nonce]);
        let (rpc, id) = (self.rpc().await?, SettlementId::of(signed.from, signed.nonce));
        let mut from = self.searches.resume_at(id).unwrap_or(seen.saturating_sub(REORG_MARGIN));
        let mut span = self.searches.span();
        for _ in 0..MAX_LOG_QUERIES {
            let to = head.min(from + span - 1);
            let [first, last] = [from.min(to), to].map(U64::from);
            let filter = json!([{"address": self.token(), "fromBlock": first, "toBlock": last, "topics": topics}]);
            let logs: Vec<Log> = match rpc.call("eth_getLogs", filter).await {
                Ok(logs) => logs,
                // Each provider has its own limit on the span, and its own words for it.
                Err(error) if to > from && !matches!(error, RpcError::Throttled) => {
                    span = (to - from).div_ceil(2);
                    continue;
                }
                Err(error) => return Err(error),
            };
            self.searches.keep_span(span);
            if !logs.is_empty() || to == head {
                // If it was not found, a node lagged, and the next search starts again.
                self.searches.ended(id);
                return Ok(logs.first().map(|log| log.transaction_hash));
            }
            from = to + 1;
            self.searches.reached(id, from);
        }
        Ok(None)
    }
}
