//! Reads a seller's refund from a chain.

use alloy_primitives::{Address, B256};
use farebox_wire::networks::Family;
use serde_json::{Value, json};

use crate::{Chain, RpcError};

/// A confirmed transaction, as far as a refund depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Moved {
    /// Its block or slot.
    pub height: u64,
    /// How much of the token went from the one address to the other.
    pub micros: u128,
}

impl Chain {
    /// None if the transaction is unknown, or not yet deep enough.
    pub async fn moved(
        &self,
        transaction: &str,
        from: &str,
        to: &str,
    ) -> Result<Option<Moved>, RpcError> {
        let rpc = self.rpc().await?;
        if self.config.family == Family::Solana {
            let options = json!({"encoding": "base64", "commitment": "confirmed", "maxSupportedTransactionVersion": 1});
            let landed: Option<Value> =
                rpc.call("getTransaction", json!([transaction, options])).await?;
            return Ok(landed.map(|landed| self.solana_moved(&landed, from, to)));
        }
        let (Ok(hash), Ok(from), Ok(to)) =
            (transaction.parse::<B256>(), from.parse::<Address>(), to.parse::<Address>())
        else {
            return Ok(None);
        };
        let (receipt, head) = tokio::try_join!(rpc.receipt(hash), rpc.block(json!("latest")))?;
        let confirmed = head.number.to::<u64>().saturating_sub(self.config.confirmations - 1);
        let moved = receipt.map(|receipt| Moved {
            height: receipt.block_number.to(),
            micros: receipt.moved(self.token(), from, to).saturating_sub(receipt.moved(
                self.token(),
                to,
                from,
            )),
        });
        Ok(moved.filter(|moved| moved.height <= confirmed))
    }

    /// What the one owner lost and the other gained, going by the balances that the node reports.
    fn solana_moved(&self, landed: &Value, from: &str, to: &str) -> Moved {
        let held = |when: &str, owner: &str| -> u128 {
            let accounts = landed["meta"][when].as_array().into_iter().flatten();
            let owned = accounts.filter(|account| {
                account["owner"] == owner && account["mint"] == *self.config.asset
            });
            owned
                .filter_map(|account| {
                    account["uiTokenAmount"]["amount"].as_str()?.parse::<u64>().ok()
                })
                .map(u128::from)
                .sum()
        };
        let lost = held("preTokenBalances", from).saturating_sub(held("postTokenBalances", from));
        let gained = held("postTokenBalances", to).saturating_sub(held("preTokenBalances", to));
        Moved { height: landed["slot"].as_u64().unwrap_or_default(), micros: lost.min(gained) }
    }
}
