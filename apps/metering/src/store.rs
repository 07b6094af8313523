//! What the app keeps. Each write is one transaction.

use async_trait::async_trait;
use farebox_kit::{ApiError, db::StoreError, page::Page};

use crate::call::{Call, Exposure};

/// Credits that are set aside while a node is called.
#[derive(Clone)]
pub struct Hold {
    pub id: String,
    pub account: String,
    pub credits: i64,
    pub run: String,
    pub deadline_ms: i64,
}

pub enum Begun {
    Call,
    Refused(ApiError),
    /// Its payment or its key has started this call already.
    Earlier(Box<Call>),
}

pub type Admit = Box<dyn FnOnce(Exposure) -> Result<(), ApiError> + Send>;

#[async_trait]
pub trait Store: Send + Sync {
    async fn credits(&self, account: &str) -> Result<i64, StoreError>;

    /// Adds credits, once for each settlement.
    async fn grant(
        &self,
        settlement: String,
        account: String,
        credits: u32,
        now_ms: i64,
    ) -> Result<(), StoreError>;

    /// The account and the credits of a settlement's grant.
    async fn granted(&self, settlement: &str) -> Result<Option<(String, u32)>, StoreError>;

    /// Takes the hold's credits if the account has them. Returns whether it had, and what is left.
    async fn hold(&self, hold: Hold) -> Result<(bool, i64), StoreError>;

    /// Ends a hold unless it has ended, giving `returned` of it back and spending the rest.
    async fn release(&self, hold: Hold, returned: i64) -> Result<(), StoreError>;

    /// Stores a running call if `admit` allows it. Others' debts count from `since_ms`.
    async fn begin(&self, call: Call, since_ms: i64, admit: Admit) -> Result<Begun, StoreError>;

    async fn admitted_by(&self, key: &str) -> Result<Option<Call>, StoreError>;

    /// Stores the usage and the state of a call, if it is still running.
    async fn update(&self, call: Call) -> Result<(), StoreError>;

    /// Forgets a running call that served nothing.
    async fn cancel(&self, id: String) -> Result<(), StoreError>;

    /// The calls that are pending or failed, oldest first.
    async fn debts(&self, account: &str) -> Result<Vec<Call>, StoreError>;

    /// Has these debts paid together with the first, unless any of them has been joined or paid.
    async fn join(&self, ids: Vec<String>) -> Result<(), StoreError>;

    /// Marks a debt as paid by `settlement`, unless it has been. Those that are joined to it are paid
    /// too if the payment was `with_others`, and are parted from it if not.
    async fn clear(
        &self,
        id: String,
        with_others: bool,
        settlement: String,
    ) -> Result<(), StoreError>;

    /// Marks a pending debt as failed.
    async fn fail(&self, id: String) -> Result<(), StoreError>;

    async fn cleared_by(&self, settlement: &str) -> Result<Option<Call>, StoreError>;

    async fn calls(&self, account: String, page: Page) -> Result<Vec<(i64, Call)>, StoreError>;

    /// Every hold, and every running call.
    async fn in_flight(&self) -> Result<(Vec<Hold>, Vec<Call>), StoreError>;
}
