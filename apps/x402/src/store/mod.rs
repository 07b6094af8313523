//! What the rail keeps.
//!
//! A claim whose money passes through the ledger is written together with that money: the store brings
//! its transfer to the state that the claim implies, in the same transaction.

mod filter;
pub mod sql;

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use async_trait::async_trait;
use farebox_kit::{db::StoreError, page::Page};
use farebox_plane::rail::Answer;
use farebox_wire::{SettlementId, Usd, shares::Share};

pub use self::filter::{ALL_TIME, Filter, Party, Role, Status, Sums};
use crate::claim::{
    Claim, Frozen,
    budget::{Budget, Subject},
    refund::{Refund, RefundAdmission},
    remark::Remark,
    state::{DeliveryState, PaymentState},
};

/// What a kept answer's row and its indexes take, besides the answer.
pub const ANSWER_ROW_BYTES: usize = 256;

/// Writes that happen together or not at all.
#[derive(Default)]
pub struct Change {
    /// Loses if its id, its quote, its bill, or its turn at an idempotency key or a pass, is taken, or if
    /// a budget has no room for it.
    pub insert: Option<Claim>,
    /// A claim as it is to be. Loses unless its stored version is the one given. An `insert` beside
    /// it must be one that moves no money.
    pub update: Option<(u32, Claim)>,
    /// An answer to keep until the given time. The first one stays.
    pub keep: Option<(SettlementId, Answer, i64)>,
    /// The claim whose kept answer is out of date.
    pub forget: Option<SettlementId>,
    pub remark: Option<Box<Remark>>,
}

/// What became of a change. Unless it is done, nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Done,
    Lost,
    /// It settles a payment or sets a maximum aside on the ledger, and the payer cannot cover that.
    NoFunds,
}

/// A search for earlier payments by the same signer that can be served in place of a new one.
#[derive(Clone)]
pub struct CoverSearch {
    pub new: Arc<Frozen>,
    /// The fingerprint that its request has as the target of a redirect.
    pub as_target: [u8; 32],
    pub steady_ms: i64,
}

impl CoverSearch {
    /// How many earlier claims one payment looks at.
    pub const MAX_CLAIMS: u32 = 32;

    /// Whether an open claim redirects to this request, or else is idle and unserved, and is for
    /// this request or has paid this price to this listing.
    pub fn matches(&self, earlier: &Claim) -> bool {
        let (new, progress) = (&self.new, &earlier.progress);
        let is_idle = match progress.delivery {
            DeliveryState::Delivered | DeliveryState::Redirected => false,
            DeliveryState::Leased => progress.lease_until_ms <= self.steady_ms,
            DeliveryState::Waiting | DeliveryState::Failed | DeliveryState::Lapsed => true,
        };
        let same_request = || {
            earlier.fingerprint == new.fingerprint
                || progress.served.request == Some(self.as_target)
        };
        let same_price = || {
            progress.payment == PaymentState::Settled
                && (earlier.bill.is_none() && new.bill.is_none())
                && (&earlier.listing, earlier.amount) == (&new.listing, new.amount)
        };
        progress.served.leads_to(self.as_target) || is_idle && (same_request() || same_price())
    }
}

/// What has been served, or is being served, ahead of its payment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unpaid {
    pub payer_micros: u64,
    pub total_micros: u64,
}

#[async_trait]
pub trait Store: Budgets + Refunds + Statements {
    /// Durably applies `change`.
    async fn write(&self, change: Change) -> Result<Written, StoreError>;
    /// Whether `org` can spend `amount` on the ledger. Unless `afresh`, a yes can be out of date.
    async fn has_funds(&self, org: &str, amount: Usd, afresh: bool) -> Result<bool, StoreError>;
    async fn get(&self, id: SettlementId) -> Result<Option<Claim>, StoreError>;
    /// The claim with the highest turn at this signer's idempotency key.
    async fn key_holder(&self, signer: &str, key: [u8; 32]) -> Result<Option<Claim>, StoreError>;
    /// The claim with the highest turn at this signer's pass to a listing.
    async fn last_pass(&self, signer: &str, listing: &str) -> Result<Option<Claim>, StoreError>;
    /// The claim for a bill's record that is neither refused nor covered.
    async fn bill_holder(&self, record: &str) -> Result<Option<Claim>, StoreError>;

    /// Up to [`CoverSearch::MAX_CLAIMS`] of the signer's open claims that match a search.
    async fn able_to_cover(&self, search: CoverSearch) -> Result<Vec<Claim>, StoreError>;
    /// Up to `limit` open claims, in a fixed order, starting behind `after`.
    async fn open(&self, after: Option<Claim>, limit: u32) -> Result<Vec<Claim>, StoreError>;
    /// Sums the unsettled claims on credit that are open, or were made after `since_ms`. A maximum
    /// that the ledger has set aside is no risk, and does not count.
    async fn unpaid(&self, signer: &str, since_ms: i64) -> Result<Unpaid, StoreError>;
    /// The claims that are in doubt, delivered and unsettled, or owed and not yet refunded. It leaves
    /// out those that the operator has closed.
    async fn doubts(&self, page: Page) -> Result<Vec<(i64, Claim)>, StoreError>;
    /// Oldest first.
    async fn remarks(&self, id: SettlementId) -> Result<Vec<Remark>, StoreError>;
    async fn answer(&self, id: SettlementId, wall_ms: i64) -> Result<Option<Answer>, StoreError>;
    /// The bytes that kept answers take for each paying org, or signer if there is no org, and payee.
    async fn answer_bytes(&self) -> Result<Vec<(String, String, usize)>, StoreError>;
    /// Deletes up to `limit` answers that have expired, and returns how many.
    async fn forget_answers(&self, wall_ms: i64, limit: u32) -> Result<usize, StoreError>;
}

#[async_trait]
pub trait Budgets: Send + Sync {
    /// Sets the limits, and keeps the sums. None if its org has `max_per_org` others.
    async fn set_budget(
        &self,
        budget: Budget,
        max_per_org: u32,
    ) -> Result<Option<Budget>, StoreError>;
    async fn remove_budget(&self, subject: Subject) -> Result<Option<Budget>, StoreError>;
    async fn budgets_of(&self, subjects: BTreeSet<Subject>) -> Result<Vec<Budget>, StoreError>;
    async fn budgets(&self, org: String, page: Page) -> Result<Vec<(i64, Budget)>, StoreError>;
}

#[async_trait]
pub trait Refunds: Send + Sync {
    /// Those that are pending or done, oldest first.
    async fn refunds(&self, settlement: SettlementId) -> Result<Vec<Refund>, StoreError>;
    /// Stores a refund if [`Refund::admit`] allows it, and its transaction has not been used.
    async fn open_refund(
        &self,
        claim: Claim,
        refund: Refund,
    ) -> Result<RefundAdmission, StoreError>;
    /// Takes the lease of a pending refund, unless it runs past `steady_ms`.
    async fn lease_refund(
        &self,
        id: String,
        steady_ms: i64,
        until_ms: i64,
    ) -> Result<bool, StoreError>;
    /// Moves a refund's money on the ledger, once, or with `undo` moves it back. Returns whether it
    /// now stands. One that the payee could not cover never will.
    async fn book_refund(
        &self,
        refund: Refund,
        undo: bool,
        wall_ms: i64,
    ) -> Result<bool, StoreError>;
    /// Stores the state and the lease of a refund that is pending, and counts it if it is done.
    async fn end_refund(&self, claim: Claim, refund: Refund) -> Result<(), StoreError>;
    /// Up to `limit` pending refunds whose leases have ended, longest idle first.
    async fn idle_refunds(&self, steady_ms: i64, limit: u32) -> Result<Vec<Refund>, StoreError>;
}

#[async_trait]
pub trait Statements: Send + Sync {
    /// The claims whose money moved that match.
    async fn settled(&self, filter: Filter, page: Page) -> Result<Vec<(i64, Claim)>, StoreError>;
    /// The sums of those that have ended with their payee.
    async fn sum(&self, filter: Filter) -> Result<Sums, StoreError>;
    /// What each org has given towards the refunds of these payments, on the ledger.
    async fn given_back(
        &self,
        ids: Vec<SettlementId>,
    ) -> Result<Vec<(SettlementId, Share)>, StoreError>;
    /// The first claims that a transaction paid, or refunded.
    async fn by_transaction(&self, hash: String) -> Result<Vec<Claim>, StoreError>;
    /// Adds the claims that have closed to the sums, and to the look-ups by party.
    async fn sweep(&self) -> Result<(), StoreError>;
    /// An org's sums for each day that has any, and for its largest listings.
    async fn sums(
        &self,
        org: String,
        role: Role,
        days_ms: Range<i64>,
        listings: u32,
    ) -> Result<(Vec<(i64, Sums)>, Vec<(String, Sums)>), StoreError>;
}

/// What signed quotes need. Issuing one writes nothing, except in direct Stripe mode.
#[async_trait]
pub trait Quotes: Send + Sync {
    /// The seed of each key and when it was made, newest first.
    async fn keys(&self) -> Result<Vec<([u8; 32], i64)>, StoreError>;
    /// Adds a key. With `only_first`, it does so only if there is none.
    async fn add_key(
        &self,
        seed: [u8; 32],
        now_ms: i64,
        only_first: bool,
    ) -> Result<(), StoreError>;
    /// The seed of the key that signs offers and receipts. If there is none, `first_seed` becomes it.
    async fn receipt_key(&self, first_seed: [u8; 32]) -> Result<[u8; 32], StoreError>;
    async fn is_spent(&self, quote: [u8; 32]) -> Result<bool, StoreError>;
    async fn add_intent(
        &self,
        id: String,
        settlement: SettlementId,
        expires_ms: i64,
    ) -> Result<(), StoreError>;
    /// Up to `limit` of the intents whose quotes had expired by `now_ms`.
    async fn expired_intents(
        &self,
        now_ms: i64,
        limit: u32,
    ) -> Result<Vec<(String, SettlementId)>, StoreError>;
    async fn forget_intent(&self, id: String) -> Result<(), StoreError>;
}
