//! Reads an EVM chain.

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use alloy_sol_types::{Eip712Domain, SolCall, SolEvent};
use farebox_kit::config::ChainConfig;
use farebox_wire::{
    eip3009::TransferWithAuthorization as Authorization, permit2, transfer::Transfer, x402::Reason,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Chain, Fate, NONCE_USED, Rpc, RpcError, abi, permit};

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
    /// The amount of each of `token`'s transfers that has these topics.
    pub(crate) fn transfers(
        &self,
        token: Address,
        topics: [B256; 3],
    ) -> impl Iterator<Item = U256> {
        let logs = self.logs.iter().filter(move |log| log.address == token && log.topics == topics);
        logs.filter_map(|log| U256::try_from_be_slice(&log.data))
    }

    /// How much of `token` its transfers took from one address to another.
    pub(crate) fn moved(&self, token: Address, from: Address, to: Address) -> u128 {
        let topics = [abi::Transfer::SIGNATURE_HASH, from.into_word(), to.into_word()];
        self.transfers(token, topics).map(|value| u128::from(value.saturating_to::<u64>())).sum()
    }

    /// Whether `token` used the authorization, and in its next log moved just what that says. A
    /// transfer elsewhere in the transaction could be another payment of the same size.
    fn pays(&self, token: Address, signed: &Authorization) -> bool {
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

    pub async fn is_spent(&self, signed: &Transfer, block: Value) -> Result<bool, RpcError> {
        match signed {
            Transfer::Evm(transfer) => {
                let Authorization { from: authorizer, nonce, .. } = transfer.authorization;
                let call = abi::authorizationStateCall { authorizer, nonce };
                self.rpc().await?.view(self.token(), call, block).await
            }
            Transfer::Permit(permit) => self.is_drawn(permit, block).await,
            Transfer::Solana(_) => Err(not_evm()),
        }
    }

    /// Whether a transaction made this very payment.
    pub async fn pays(&self, receipt: &TxReceipt, signed: &Transfer) -> Result<bool, RpcError> {
        match signed {
            Transfer::Evm(transfer) => Ok(receipt.pays(self.token(), &transfer.authorization)),
            Transfer::Permit(permit) => self.draws(receipt, permit).await,
            Transfer::Solana(_) => Err(not_evm()),
        }
    }

    pub(crate) async fn unspent_at(&self, signed: &Transfer) -> Result<Option<u64>, RpcError> {
        let height = self.rpc().await?.call::<U64>("eth_blockNumber", json!([]));
        let (height, spent) = tokio::try_join!(height, self.is_spent(signed, json!("latest")))?;
        Ok((!spent).then(|| height.to()))
    }

    /// Reads the transaction that a facilitator names, which needs no search of logs. None unless
    /// it pays the authorization.
    pub(crate) async fn named_fate(&self, signed: &Transfer, named: Option<&str>) -> Option<Fate> {
        let (hash, rpc) = (named?.parse().ok()?, self.rpc().await.ok()?);
        let receipt = rpc.receipt(hash).await.ok()??;
        self.pays(&receipt, signed).await.ok()?.then_some(())?;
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
        signed: &Transfer,
        seen: u64,
        head: Value,
    ) -> Result<Fate, RpcError> {
        let rpc = self.rpc().await?;
        let head = rpc.block(head).await?;
        let confirmed = head.number.saturating_sub(U64::from(self.config.confirmations - 1));
        let has_expired = async || {
            let is_head = confirmed == head.number;
            let settled = if is_head { head.clone() } else { rpc.block(json!(confirmed)).await? };
            let now_ms = settled.timestamp.saturating_to::<i64>().saturating_mul(1000);
            // A permit is still good in the second of its deadline.
            let last_ms = if let Transfer::Permit(_) = signed { 1000 } else { 0 };
            Ok::<_, RpcError>(now_ms - last_ms >= signed.expires_ms(now_ms))
        };
        let is_permit = matches!(signed, Transfer::Permit(_));
        // Asked by number, so that the state and the time are of the same chain.
        if !self.is_spent(signed, json!(head.number)).await? {
            let reason = if is_permit { permit2::EXPIRED } else { Reason::Expired.as_str() };
            return Ok(if has_expired().await? { Fate::Dead { reason } } else { Fate::Unspent });
        }
        let spending = match self.spending(signed, seen, head.number.to()).await? {
            Search::Found(spending) => spending,
            // Its nonce went on something else. By its deadline no node still lags behind that.
            Search::Absent if is_permit && has_expired().await? => {
                return Ok(Fate::Dead { reason: NONCE_USED });
            }
            Search::Absent | Search::Unfinished => return Ok(Fate::Unconfirmed),
        };
        Ok(match rpc.receipt(spending).await?.filter(|receipt| receipt.block_number <= confirmed) {
            Some(receipt) if self.pays(&receipt, signed).await? => {
                Fate::Paid { transaction: spending.to_string() }
            }
            Some(_) if !is_permit => Fate::Dead { reason: NONCE_USED },
            Some(receipt) if permit::draws_less(&receipt, self.token(), signed) => {
                Fate::Dead { reason: NONCE_USED }
            }
            // A facilitator that drew more than it was asked to is left to the operator.
            _ => Fate::Unconfirmed,
        })
    }

    /// The transaction that used or cancelled the authorization.
    async fn spending(&self, signed: &Transfer, seen: u64, head: u64) -> Result<Search, RpcError> {
        let events =
            [abi::AuthorizationUsed::SIGNATURE_HASH, abi::AuthorizationCanceled::SIGNATURE_HASH];
        let topics = match signed {
            Transfer::Evm(it) => {
                json!([events, it.authorization.from.into_word(), it.authorization.nonce])
            }
            Transfer::Permit(it) => json!(permit::topics(it)),
            Transfer::Solana(_) => return Err(not_evm()),
        };
        let (rpc, id) = (self.rpc().await?, signed.settlement_id());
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
            let found = self.spender_among(logs, signed).await?;
            if found.is_some() || to == head {
                // If it was not found, a node may have lagged, and the next search starts again.
                self.searches.ended(id);
                return Ok(found.map_or(Search::Absent, Search::Found));
            }
            from = to + 1;
            self.searches.reached(id, from);
        }
        Ok(Search::Unfinished)
    }

    async fn spender_among(
        &self,
        mut logs: Vec<Log>,
        signed: &Transfer,
    ) -> Result<Option<B256>, RpcError> {
        let Transfer::Permit(permit) = signed else {
            return Ok(logs.first().map(|log| log.transaction_hash));
        };
        // Each costs a call to the node, so those of the right amount come first.
        logs.sort_by_key(|log| U256::try_from_be_slice(&log.data) != Some(permit.drawn));
        for Log { transaction_hash, .. } in logs {
            if self.carries(transaction_hash, permit).await? {
                return Ok(Some(transaction_hash));
            }
        }
        Ok(None)
    }
}

/// How a search for the transaction that spent a payment ended.
enum Search {
    Found(B256),
    Absent,
    Unfinished,
}

fn not_evm() -> RpcError {
    RpcError::Mismatch("the payment is not for an EVM chain".into())
}
