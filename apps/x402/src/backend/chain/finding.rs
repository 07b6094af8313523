//! Checks what an operator says of a payment in doubt against the chain.

use farebox_chain::Fate;
use farebox_kit::ApiError;
use tokio::time::timeout;

use super::{ChainBackend, evidence::ChainPayment};
use crate::claim::Claim;

impl ChainBackend {
    pub(super) async fn check_on_chain(
        &self,
        claim: &Claim,
        tx_hash: Option<&str>,
    ) -> Result<bool, ApiError> {
        if tx_hash.is_some_and(|hash| !self.config.family.is_transaction(hash)) {
            return Err(ApiError::invalid(
                "txHash: this is not the hash of a transaction on the payment's network",
            ));
        }
        let ask = async {
            let (chain, case) = self.chain().zip(ChainPayment::of(claim))?;
            let now_ms = self.context.clock.wall_ms();
            chain.fate(&case.transfer, case.evidence.seen?, tx_hash, now_ms).await.ok()
        };
        match (timeout(self.deadline() / 4, ask).await.ok().flatten(), tx_hash) {
            (None, _) | (Some(Fate::Unspent), None) => Ok(false),
            (Some(Fate::Dead { .. }), None) => Ok(true),
            (Some(Fate::Paid { transaction }), Some(hash))
                if transaction.eq_ignore_ascii_case(hash) =>
            {
                Ok(true)
            }
            (Some(Fate::Paid { transaction }), _) => Err(ApiError::conflict(format!(
                "the chain shows that it was paid in {transaction}"
            ))),
            (Some(Fate::Unconfirmed), _) => {
                Err(ApiError::conflict("the chain is still confirming it; look again soon"))
            }
            (Some(Fate::Unspent | Fate::Dead { .. }), Some(_)) => {
                Err(ApiError::conflict("txHash: the chain shows no transfer for this payment"))
            }
        }
    }
}
