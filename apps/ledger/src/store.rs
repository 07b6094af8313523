//! What the app keeps.

use std::ops::Range;

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};
use farebox_wire::{SettlementId, Usd};

use crate::{
    balance::Balance,
    payout::{Payout, PayoutState},
    rules::{AuditRecord, Deposit, State, Token, Transfer},
    statement::{Entry, Place},
};

/// Tokens to be bought, all or none.
pub struct Purchase {
    pub org: String,
    pub ids: Vec<SettlementId>,
    pub value: Usd,
    pub created_ms: i64,
    pub max_unspent: usize,
}

pub enum Bought {
    All,
    Unaffordable,
    TooMany,
}

pub enum Requested {
    /// The new one, or the one that has its ref.
    Payout(Box<Payout>),
    Unaffordable,
    TooMany,
}

/// The marketplace's money, across all orgs.
pub struct Overview {
    pub payments: i64,
    pub volume: Usd,
    pub refunded: Usd,
    pub fees_micros: i64,
    pub owed: Usd,
    pub payouts_waiting: Usd,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// The deployment's asset address, which becomes `fresh` if there is none yet, and the time of
    /// the last restore.
    async fn asset(&self, fresh: String) -> Result<(String, i64), StoreError>;
    fn is_disk_full(&self) -> bool;
    /// Applies a deposit unless its ref is known. Returns the org and amount that the ref has.
    async fn deposit(&self, deposit: Deposit) -> Result<(String, Usd), StoreError>;
    async fn buy_tokens(&self, purchase: Purchase) -> Result<Bought, StoreError>;
    /// Puts every unspent token of `org` back in its balance.
    async fn return_tokens(&self, org: String) -> Result<Vec<Token>, StoreError>;
    async fn request_payout(&self, payout: Payout, max_open: u32) -> Result<Requested, StoreError>;
    /// Gives a payout its last state and a note, unless it has them. Returns it as it now stands.
    async fn decide_payout(
        &self,
        id: String,
        decision: (PayoutState, String),
        actor: String,
        now_ms: i64,
    ) -> Result<Option<Payout>, StoreError>;
    async fn payout(&self, id: String) -> Result<Option<Payout>, StoreError>;
    /// An org's payouts, or with none, all that wait.
    async fn payouts(
        &self,
        org: Option<String>,
        page: Page,
    ) -> Result<Vec<(i64, Payout)>, StoreError>;
    /// Adds a record to the audit trail.
    async fn note(&self, record: AuditRecord) -> Result<(), StoreError>;
    /// The unspent token with this id.
    async fn token(&self, id: SettlementId) -> Result<Option<Token>, StoreError>;
    async fn balance(&self, org: &str) -> Result<Balance, StoreError>;
    /// The transfers that `org` has paid or is paying.
    async fn usage(
        &self,
        org: String,
        page: Page,
    ) -> Result<Vec<(i64, (Transfer, State))>, StoreError>;
    /// Makes sure that no entry will be dated before `month_ms` from now on.
    async fn close_before(&self, month_ms: i64) -> Result<(), StoreError>;
    /// What `org` had available at a time.
    async fn balance_at(&self, org: String, at_ms: i64) -> Result<i64, StoreError>;
    /// Up to `limit` of its entries on `available`, oldest first.
    async fn entries(
        &self,
        org: String,
        after: Place,
        end_ms: i64,
        limit: u32,
    ) -> Result<Vec<Entry>, StoreError>;
    async fn overview(
        &self,
        operator: String,
        period_ms: Range<i64>,
    ) -> Result<Overview, StoreError>;
    async fn audit(
        &self,
        with_sales: bool,
        page: Page,
    ) -> Result<Vec<(i64, AuditRecord)>, StoreError>;
}
