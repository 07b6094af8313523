//! Double-entry balances, usage and the audit trail. It calls `iam`.
//!
//! It shares its database with the rail, which moves a payment's money through [`money`]. All of
//! this crate is internal to Farebox.

mod api;
mod balance;
mod payout;
mod refund;
mod rules;
mod service;
mod sheet;
mod sql;
mod statement;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    db::{Db, Schema, StoreError},
    operation::{self, Spec},
};
use farebox_wire::Address;

pub use self::sql::SCHEMA;
use self::store::Store;

/// The ledger's rules, for the rail to run inside its own transactions.
pub mod money {
    pub use crate::{
        refund::Refund,
        rules::{Funding, Maximum, State, Transfer},
        sheet::{Booked, Sheet, Unbooked},
        sql::{PartyQuery, Side, index_entries},
    };
}

/// The `ledger` app.
pub struct LedgerApp;

/// The ledger's plane service.
pub struct Books {
    store: Box<dyn Store>,
    asset: String,
    restored_ms: i64,
    context: Context,
}

impl Books {
    /// Opens the books in `db`, which has [`SCHEMA`].
    pub async fn open(db: Db, context: &Context) -> Result<Self, StoreError> {
        let store = Box::new(sql::Sql::open(db).await?);
        let (asset, restored_ms) = store.asset(Address::new(rand::random()).to_string()).await?;
        Ok(Self { store, asset, restored_ms, context: context.clone() })
    }

    /// The routes of its operations.
    pub fn routes(self: &Arc<Self>) -> axum::Router {
        operation::routes(self, api::operations()).merge(api::csv_routes(self))
    }
}

#[async_trait]
impl App for LedgerApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let books = Arc::new(Books::open(context.open(SCHEMA).await?, context).await?);
        Ok(Started::new(books.routes(), Some(Provides::Ledger(books))))
    }
}
