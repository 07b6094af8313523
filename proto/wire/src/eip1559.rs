//! Signing an EIP-1559 transaction.

use alloy_primitives::{Address, Bytes, U256, keccak256};
use alloy_rlp::Encodable;

use crate::evm::Signer;

const TYPE: u8 = 2;

/// A call that sends no ether. Fees are in wei for each unit of gas.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Call {
    /// The chain on which it is valid.
    pub chain_id: u64,
    /// How many transactions the sender has sent before it.
    pub nonce: u64,
    /// The most that the block's producer gets, in wei for each unit of gas.
    pub tip: u64,
    /// The most that is paid in all, in wei for each unit of gas.
    pub max_fee: u64,
    /// The gas limit.
    pub gas: u64,
    /// The contract.
    pub to: Address,
    /// The encoded call.
    pub data: Bytes,
}

impl Call {
    /// The raw transaction. Its keccak-256 is its hash, and signing again gives the same bytes.
    pub fn sign(&self, signer: &Signer) -> Vec<u8> {
        let Self { chain_id, nonce, tip, max_fee, gas, to, data } = self;
        let (value, access_list) = (0u8, Vec::<Address>::new());
        let mut fields: Vec<&dyn Encodable> =
            vec![chain_id, nonce, tip, max_fee, gas, to, &value, data, &access_list];
        let signature = signer.sign(keccak256(envelope(&fields)));
        let [r, s] = [&signature[..32], &signature[32..64]].map(U256::from_be_slice);
        let parity = signature[64] - 27;
        fields.extend([&parity as &dyn Encodable, &r, &s]);
        envelope(&fields)
    }
}

fn envelope(fields: &[&dyn Encodable]) -> Vec<u8> {
    let mut bytes = vec![TYPE];
    alloy_rlp::encode_list::<_, dyn Encodable>(fields, &mut bytes);
    bytes
}
