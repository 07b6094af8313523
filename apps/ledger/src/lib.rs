//! Double-entry balances, usage and the audit trail. It calls `iam`.

mod api;
mod rules;
mod service;
mod sqlite;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    db::{Db, StoreError},
    operation::{self, Spec},
};
use farebox_wire::Address;

pub use self::sqlite::SCHEMA;
use self::store::Store;

/// The `ledger` app.
pub struct LedgerApp;

/// The ledger's plane service.
pub struct Books {
    store: Box<dyn Store>,
    asset: String,
    context: Context,
}

impl Books {
    /// Opens the books in `db`, which has [`SCHEMA`].
    pub async fn open(db: Db, context: &Context) -> Result<Self, StoreError> {
        let store = Box::new(sqlite::Sqlite::open(db).await?);
        let asset = store.asset(Address::new(rand::random()).to_string()).await?;
        Ok(Self { store, asset, context: context.clone() })
    }
}

#[async_trait]
impl App for LedgerApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let books = Arc::new(Books::open(Db::open(&context.data_dir, SCHEMA)?, context).await?);
        Ok(Started::new(
            operation::routes(&books, api::operations()),
            Some(Provides::Ledger(books)),
        ))
    }
}
