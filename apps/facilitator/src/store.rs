//! What the app keeps.

use async_trait::async_trait;
use farebox_kit::{db::StoreError, stored_enum};
use farebox_wire::SettlementId;

use crate::verdict::{Refusal, Verdict};

stored_enum! {
    pub enum State {
        /// In a signed transaction, which may or may not have reached the chain.
        Sent = "sent",
        Settled = "settled",
        Failed = "failed",
    }
}

#[derive(Clone, Debug)]
pub struct Payment {
    pub id: SettlementId,
    pub digest: [u8; 32],
    pub state: State,
    pub transaction: String,
    pub reason: Option<String>,
}

impl Payment {
    pub fn sent(id: SettlementId, digest: [u8; 32], transaction: String) -> Self {
        Self { id, digest, state: State::Sent, transaction, reason: None }
    }

    /// The record once `transaction` has paid or, with a `reason`, has not.
    pub fn ended(self, reason: Option<&str>) -> Self {
        let state = if reason.is_some() { State::Failed } else { State::Settled };
        Self { state, reason: reason.map(String::from), ..self }
    }

    /// The answer for a credential with this id, if there is one yet.
    pub fn verdict(&self, digest: [u8; 32]) -> Option<Verdict> {
        let (reason, transaction) =
            (self.reason.clone().unwrap_or_default(), self.transaction.clone());
        match self.state {
            _ if digest != self.digest => Some(Err(Refusal::duplicate())),
            State::Sent => None,
            State::Settled => Some(Ok(transaction)),
            State::Failed => Some(Err(Refusal::Invalid { reason, transaction })),
        }
    }
}

/// Writes to one network's records that happen together or not at all.
#[derive(Default)]
pub struct Change {
    pub payments: Vec<Payment>,
    /// Payments that may be sent afresh.
    pub forget: Vec<SettlementId>,
    /// A transaction's name and its JSON, or no JSON once it needs no more watching.
    pub flight: Option<(String, Option<String>)>,
    /// The flight and the payments are new. If not, the flight is the writer's own.
    pub fresh: bool,
}

/// Who writes, and when.
#[derive(Clone)]
pub struct Owner {
    pub network: String,
    pub run: String,
    pub now_ms: i64,
    pub until_ms: i64,
}

/// A transaction that is being followed.
pub struct Kept {
    pub name: String,
    pub owner: String,
    pub owned_until_ms: i64,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// False means that nothing was written, because another replica got there first.
    async fn write(&self, owner: Owner, change: Change) -> Result<bool, StoreError>;
    async fn payment(&self, network: &str, id: SettlementId)
    -> Result<Option<Payment>, StoreError>;
    async fn flights(&self, network: &str) -> Result<Vec<Kept>, StoreError>;
    /// Takes or renews those of `flights` that have not changed hands. Returns their names and JSON.
    async fn own(
        &self,
        owner: Owner,
        flights: Vec<Kept>,
    ) -> Result<Vec<(String, String)>, StoreError>;
}
