//! Reads an EVM chain.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{Eip712Domain, SolCall, SolEvent};
use farebox_kit::config::ChainConfig;
use farebox_wire::{eip3009::TransferWithAuthorization as Authorization, x402::Reason};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Chain, Fate, NONCE_USED, Rpc, RpcError, abi};

/// A reorganisation can put a transfer this far below the block at which it was seen unspent.
const REORG_MARGIN: u64 = 64;
/// Providers limit how many blocks one query of logs may span.
const LOG_SPAN: u64 = 500;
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
pub struct Receipt {
    pub transaction_hash: B256,
    pub block_number: U64,
    logs: Vec<Log>,
}

impl Receipt {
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

    pub async fn receipt(&self, hash: B256) -> Result<Option<Receipt>, RpcError> {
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
        Err(error @ (RpcError::NoAnswer(_) | RpcError::Refused { .. })) if !error.is_revert() => {
            Err(error)
        }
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
        for from in (seen.saturating_sub(REORG_MARGIN)..=head)
            .step_by(LOG_SPAN as usize)
            .take(MAX_LOG_QUERIES)
        {
            let [from, to] = [from, head.min(from + LOG_SPAN - 1)].map(U64::from);
            let filter = json!([{"address": self.token(), "fromBlock": from, "toBlock": to, "topics": topics}]);
            if let Some(log) =
                self.rpc().await?.call::<Vec<Log>>("eth_getLogs", filter).await?.first()
            {
                return Ok(Some(log.transaction_hash));
            }
        }
        Ok(None)
    }
}
