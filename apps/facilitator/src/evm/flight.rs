//! One relayer nonce: the transaction signed for it, and the payments that it carries.

use alloy_primitives::{Address, B256, Bytes, keccak256};
use farebox_wire::{eip1559::Call, evm::Signer};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{job::Job, objection::Objection};
use crate::store::Change;

/// This is a stored format: a new field needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Flight {
    pub relayer: Address,
    pub call: Call,
    pub raw: Bytes,
    /// Of every version that was signed, oldest first. Any one of them may be mined.
    pub hashes: Vec<B256>,
    pub jobs: Vec<Job>,
    /// A block at which every job was unspent.
    pub seen: u64,
    /// The newest block when the last of its payments was decided.
    pub decided_at: Option<u64>,
    #[serde(skip)]
    pub trying: Trying,
}

/// How sending it has gone since this process took it up.
#[derive(Clone)]
pub struct Trying {
    pub mined: bool,
    pub since: Instant,
    pub send_at: Instant,
    /// What the node said to the last send, and since when it has said that.
    pub objection: (Objection, Instant),
}

impl Default for Trying {
    fn default() -> Self {
        let now = Instant::now();
        Self { mined: false, since: now, send_at: now, objection: (Objection::None, now) }
    }
}

impl Flight {
    pub fn new(signer: &Signer, call: Call, jobs: Vec<Job>, seen: u64) -> Self {
        let (relayer, (raw, hashes, trying)) = (signer.address(), Default::default());
        Self { relayer, call: call.clone(), raw, hashes, jobs, seen, decided_at: None, trying }
            .replaced(signer, call)
    }

    pub fn replaced(mut self, signer: &Signer, call: Call) -> Self {
        self.raw = call.sign(signer).into();
        self.trying = Trying { objection: self.trying.objection, ..Trying::default() };
        self.hashes.push(keccak256(&self.raw));
        Self { call, ..self }
    }

    pub fn hash(&self) -> String {
        keccak256(&self.raw).to_string()
    }

    /// The nonce of the flight called `name`, if it is one of `relayer`'s.
    pub fn nonce_in(name: &str, relayer: Address) -> Option<u64> {
        name.split_once(':').filter(|(owner, _)| owner.parse() == Ok(relayer))?.1.parse().ok()
    }

    pub fn name(&self) -> String {
        format!("{}:{}", self.relayer, self.call.nonce)
    }

    pub fn kept(&self) -> Change {
        Change {
            flight: Some((self.name(), Some(serde_json::json!(self).to_string()))),
            ..Change::default()
        }
    }

    pub fn closed(&self) -> Change {
        Change { flight: Some((self.name(), None)), ..Change::default() }
    }
}
