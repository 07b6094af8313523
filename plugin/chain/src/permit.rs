//! Permit2 on an EVM chain. It logs nothing when a nonce is used, so a payment is known by the
//! token's transfer, in a transaction whose input holds the permit.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolEvent, SolValue};
use farebox_wire::{
    permit2::{Approval, PERMIT2, SignedPermit},
    transfer::Transfer,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Chain, RpcError,
    abi::{self, Upto},
    evm::TxReceipt,
};

#[derive(Deserialize)]
struct Transaction {
    input: Bytes,
}

fn encodable(signed: &SignedPermit) -> Upto::Permit {
    let permit = &signed.permit;
    let permitted =
        Upto::Permitted { token: permit.permitted.token, amount: permit.permitted.amount };
    Upto::Permit { permitted, nonce: permit.nonce, deadline: permit.deadline }
}

/// The call to the proxy that draws on a permit. `signature` is its own, without any wrapper.
pub fn draw(signed: &SignedPermit, signature: Bytes) -> Vec<u8> {
    let (permit, amount, owner, named) =
        (encodable(signed), signed.drawn, signed.from, &signed.permit.witness);
    let witness = Upto::Witness {
        to: named.to,
        facilitator: named.facilitator,
        validAfter: named.validAfter,
    };
    let Some(Approval { value, deadline, r, s, v }) = signed.approval else {
        return Upto::settleCall { permit, amount, owner, witness, signature }.abi_encode();
    };
    let approval = Upto::Approval { value, deadline, r, s, v };
    Upto::settleWithPermitCall { approval, permit, amount, owner, witness, signature }.abi_encode()
}

/// The topics of the transfers that could be a permit's.
pub(crate) fn topics(signed: &SignedPermit) -> [B256; 3] {
    [abi::Transfer::SIGNATURE_HASH, signed.from.into_word(), signed.permit.witness.to.into_word()]
}

/// Anyone who holds a permit can ask a facilitator to draw on it, and its buyer may ask for less.
pub(crate) fn draws_less(receipt: &TxReceipt, token: Address, signed: &Transfer) -> bool {
    matches!(signed, Transfer::Permit(it)
        if receipt.transfers(token, topics(it)).all(|value| value < it.drawn))
}

impl Chain {
    pub(crate) async fn is_drawn(
        &self,
        signed: &SignedPermit,
        block: Value,
    ) -> Result<bool, RpcError> {
        let nonce = signed.permit.nonce;
        let call = abi::nonceBitmapCall { owner: signed.from, word: nonce >> 8 };
        let used: U256 = self.rpc().await?.view(PERMIT2, call, block).await?;
        Ok(used.bit(nonce.byte(0).into()))
    }

    /// Whether a transaction is about this permit. It may call the proxy through another contract.
    pub(crate) async fn carries(
        &self,
        hash: B256,
        signed: &SignedPermit,
    ) -> Result<bool, RpcError> {
        let found: Option<Transaction> =
            self.rpc().await?.call("eth_getTransactionByHash", json!([hash])).await?;
        let wanted = encodable(signed).abi_encode();
        Ok(found.is_some_and(|it| it.input.windows(wanted.len()).any(|part| part == wanted)))
    }

    /// Whether a transaction drew just the charge on this permit.
    pub(crate) async fn draws(
        &self,
        receipt: &TxReceipt,
        signed: &SignedPermit,
    ) -> Result<bool, RpcError> {
        let moves =
            receipt.transfers(self.token(), topics(signed)).any(|value| value == signed.drawn);
        Ok(moves && self.carries(receipt.transaction_hash, signed).await?)
    }
}
