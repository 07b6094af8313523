//! What the app keeps.

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};
use farebox_wire::Usd;

use crate::rules::{AuditRecord, Balance, Deposit, Order, State, Transfer};

#[async_trait]
pub trait Store: Send + Sync {
    /// The deployment's asset address, which becomes `fresh` if there is none yet.
    async fn asset(&self, fresh: String) -> Result<String, StoreError>;
    /// Decides and applies an order atomically. Returns the transfer's state, if it has one.
    async fn execute(&self, order: Order) -> Result<Option<State>, StoreError>;
    /// Applies a deposit unless its ref is known. Returns the org and amount that the ref has.
    async fn deposit(&self, deposit: Deposit) -> Result<(String, Usd), StoreError>;
    /// What `org` can spend or, if that covers `wanted`, any amount between the two.
    async fn funds(&self, org: &str, wanted: Usd) -> Result<Usd, StoreError>;
    async fn balance(&self, org: &str) -> Result<Balance, StoreError>;
    /// The transfers that `org` has paid or is paying.
    async fn usage(&self, org: String, page: Page) -> Result<Vec<(i64, Transfer)>, StoreError>;
    async fn audit(&self, page: Page) -> Result<Vec<(i64, AuditRecord)>, StoreError>;
}
