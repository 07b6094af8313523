//! Checks a seller's own refund against the chain.

use farebox_chain::{Chain, RpcError};
use farebox_kit::ApiError;
use farebox_plane::Unavailable;

use crate::claim::{Claim, refund::Refund};

/// The transaction must be confirmed, come after the payment, and move just the refund's amount
/// from the address that was paid to the one that signed.
pub async fn check(node: &Chain, claim: &Claim, refund: &Refund) -> Result<(), ApiError> {
    let Claim { frozen, progress } = claim;
    let (payee, signer) = (&frozen.payee, &frozen.signer);
    let expected = format!("{} USDC from {payee} to {signer}", refund.amount);
    let hash = refund.tx_hash.as_deref().filter(|hash| node.config.family.is_transaction(hash));
    let hash = hash.ok_or_else(|| {
        ApiError::invalid(format!("txHash: send {expected} yourself, and give that transaction"))
    })?;
    let down = |error: RpcError| ApiError::from(Unavailable::new("chain", error));
    let moved = node.moved(hash, payee, signer).await.map_err(down)?;
    let moved = moved.ok_or_else(|| {
        ApiError::conflict("txHash: the chain has not confirmed this transaction")
    })?;
    if moved.micros != u128::from(refund.amount.micros()) {
        return Err(ApiError::conflict(format!(
            "txHash: this transaction does not move exactly {expected}"
        )));
    }
    let paid = node
        .moved(progress.tx_hash.as_deref().unwrap_or_default(), signer, payee)
        .await
        .map_err(down)?;
    match paid {
        Some(paid) if paid.height < moved.height => Ok(()),
        Some(_) => {
            Err(ApiError::conflict("txHash: this transaction is not later than the payment"))
        }
        None => Err(ApiError::conflict("the node does not know the payment's own transaction")),
    }
}
