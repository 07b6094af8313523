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
        let case = ChainPayment::of(claim).and_then(|it| Some((it.evidence.seen?, it.transfer)));
        let Some((chain, (seen, transfer))) = self.chain().zip(case) else { return Ok(false) };
        let ask = chain.fate(&transfer, seen, tx_hash, self.context.clock.wall_ms());
        let Ok(Ok(fate)) = timeout(self.deadline() / 4, ask).await else {
            return Err(ApiError::unavailable(
                "the network's RPC is not answering, so this cannot be checked; try again, or take `rpc` out of the config",
            ));
        };
        match (fate, tx_hash) {
            (Fate::Unspent, None) => Ok(false),
            (Fate::Dead { .. }, None) => Ok(true),
            (Fate::Paid { transaction }, Some(hash)) if transaction.eq_ignore_ascii_case(hash) => {
                Ok(true)
            }
            (Fate::Paid { transaction }, _) => Err(ApiError::conflict(format!(
                "the chain shows that it was paid in {transaction}"
            ))),
            (Fate::Unconfirmed, _) => {
                Err(ApiError::conflict("the chain is still confirming it; look again soon"))
            }
            (Fate::Unspent | Fate::Dead { .. }, Some(_)) => {
                Err(ApiError::conflict("txHash: the chain shows no transfer for this payment"))
            }
        }
    }
}
