//! One payment to be sent, and the call data for one or many.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::{SolCall, SolValue};
use farebox_chain::{
    abi::{self, Call3, MULTICALL},
    permit,
};
use farebox_wire::{eip3009::TransferWithAuthorization, permit2::PROXY, transfer::Transfer};
use serde::{Deserialize, Serialize};

use crate::store::Payment;

/// This is a stored format: a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub transfer: Transfer,
    /// The wallet must first be made by the factory that its signature names.
    pub deploys: bool,
    /// It gets a transaction to itself.
    pub alone: bool,
    /// Set once a transaction of ours has left it unspent: the block at which that one was made.
    pub first_seen: Option<u64>,
}

impl Job {
    pub fn new(transfer: Transfer) -> Self {
        Self { transfer, deploys: false, alone: false, first_seen: None }
    }

    pub fn record(&self, transaction: String) -> Payment {
        Payment::sent(self.transfer.settlement_id(), self.transfer.digest(), transaction)
    }

    pub fn payer(&self) -> Address {
        self.transfer.evm_signer().unwrap_or_default().0
    }

    fn signature(&self) -> &[u8] {
        self.transfer.evm_signer().unwrap_or_default().1
    }

    /// The factory, its call data and the wallet's own signature, from an ERC-6492 signature.
    fn unwrapped(&self) -> Option<(Address, Bytes, Bytes)> {
        let wrapped = self.signature().strip_suffix([[0x64, 0x92]; 16].as_flattened())?;
        SolValue::abi_decode_params(wrapped).ok()
    }

    pub fn factory(&self) -> Option<Address> {
        self.unwrapped().map(|(factory, ..)| factory)
    }

    fn calls(&self, token: Address) -> impl Iterator<Item = (Address, Bytes)> {
        let unwrapped = self.unwrapped();
        let signature = unwrapped.as_ref().map_or(self.signature(), |(.., inner)| inner);
        let transfer = match &self.transfer {
            Transfer::Evm(it) => Some((token, use_authorization(&it.authorization, signature))),
            Transfer::Permit(it) => Some((PROXY, permit::draw(it, signature.to_vec().into()))),
            Transfer::Solana(_) => None,
        };
        let deploy = unwrapped.filter(|_| self.deploys).map(|(factory, data, _)| (factory, data));
        deploy.into_iter().chain(transfer.map(|(target, data)| (target, data.into())))
    }
}

#[rustfmt::skip]
fn use_authorization(signed: &TransferWithAuthorization, signature: &[u8]) -> Vec<u8> {
    let TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce } = *signed;
    match signature.as_chunks() {
        (&[r, s], &[v]) => abi::Plain::transferWithAuthorizationCall {
            from, to, value, validAfter, validBefore, nonce, v, r: B256::new(r), s: B256::new(s),
        }.abi_encode(),
        _ => abi::Smart::transferWithAuthorizationCall {
            from, to, value, validAfter, validBefore, nonce, signature: signature.to_vec().into(),
        }.abi_encode(),
    }
}

/// The target and the data of a transaction that sends `jobs`. With `each_may_fail`, one that
/// reverts leaves the others standing.
///
/// A factory is always called through Multicall3, so that it never acts as the relayer.
pub fn calldata(token: Address, jobs: &[Job], each_may_fail: bool) -> (Address, Bytes) {
    let mut calls: Vec<_> = jobs.iter().flat_map(|job| job.calls(token)).collect();
    if calls.len() == 1 {
        return calls.remove(0);
    }
    let calls = calls.into_iter().map(|(target, data)| Call3 {
        target,
        allowFailure: each_may_fail,
        callData: data,
    });
    (MULTICALL, abi::aggregate3Call { calls: calls.collect() }.abi_encode().into())
}
