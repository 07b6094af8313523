//! One payment to be sent, and the call data for one or many.

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::{SolCall, SolValue};
use farebox_chain::abi::{self, Call3, MULTICALL};
use farebox_wire::eip3009::{SignedTransfer, TransferWithAuthorization};
use serde::{Deserialize, Serialize};

use crate::store::Payment;

/// This is a stored format: a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub transfer: SignedTransfer,
    /// The wallet must first be made by the factory that its signature names.
    pub deploys: bool,
    /// It gets a transaction to itself.
    pub alone: bool,
    /// Set once a transaction of ours has left it unspent: the block at which that one was made.
    pub first_seen: Option<u64>,
}

impl Job {
    pub fn new(transfer: SignedTransfer) -> Self {
        Self { transfer, deploys: false, alone: false, first_seen: None }
    }

    pub fn record(&self, transaction: String) -> Payment {
        Payment::sent(self.transfer.settlement_id(), self.transfer.digest(), transaction)
    }

    /// The factory, its call data and the wallet's own signature, from an ERC-6492 signature.
    fn unwrapped(&self) -> Option<(Address, Bytes, Bytes)> {
        let wrapped = self.transfer.signature.strip_suffix([[0x64, 0x92]; 16].as_flattened())?;
        SolValue::abi_decode_params(wrapped).ok()
    }

    pub fn factory(&self) -> Option<Address> {
        self.unwrapped().map(|(factory, ..)| factory)
    }

    fn calls(&self, token: Address) -> impl Iterator<Item = (Address, Bytes)> {
        let unwrapped = self.unwrapped();
        let signature =
            unwrapped.as_ref().map_or(&self.transfer.signature[..], |(.., inner)| inner);
        let TransferWithAuthorization { from, to, value, validAfter, validBefore, nonce } =
            self.transfer.authorization;
        let transfer = match signature.as_chunks() {
            (&[r, s], &[v]) => {
                let (r, s) = (B256::new(r), B256::new(s));
                abi::Plain::transferWithAuthorizationCall {
                    from,
                    to,
                    value,
                    validAfter,
                    validBefore,
                    nonce,
                    v,
                    r,
                    s,
                }
                .abi_encode()
            }
            _ => {
                let signature = signature.to_vec().into();
                abi::Smart::transferWithAuthorizationCall {
                    from,
                    to,
                    value,
                    validAfter,
                    validBefore,
                    nonce,
                    signature,
                }
                .abi_encode()
            }
        };
        let deploy = unwrapped.filter(|_| self.deploys).map(|(factory, data, _)| (factory, data));
        deploy.into_iter().chain([(token, transfer.into())])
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
