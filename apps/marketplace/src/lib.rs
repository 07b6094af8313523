//! What is priced, and which wallet is paid. It calls `wallets`.

mod api;
mod edit;
mod listing;
mod sqlite;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    db::Db,
    operation::{self, Spec},
};
use farebox_plane::{
    FindUpstreamReply, FindUpstreamRequest, Marketplace, PriceReply, PriceRequest, Unavailable,
};

use self::store::Store;

/// The `marketplace` app.
pub struct MarketplaceApp;

struct Catalogue {
    store: Box<dyn Store>,
    context: Context,
}

#[async_trait]
impl App for MarketplaceApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let store = Box::new(sqlite::Sqlite(Db::open(&context.data_dir, sqlite::SCHEMA)?));
        let catalogue = Arc::new(Catalogue { store, context: context.clone() });
        Ok(Started::new(
            operation::routes(&catalogue, api::operations()),
            Some(Provides::Marketplace(catalogue)),
        ))
    }
}

#[async_trait]
impl Marketplace for Catalogue {
    async fn price(&self, request: PriceRequest) -> Result<PriceReply, Unavailable> {
        let listing = self.store.get(&request.listing).await?.filter(|listing| !listing.deleted);
        Ok(PriceReply { price: listing.map(|listing| listing.price(&request.method)) })
    }

    async fn find_upstream(
        &self,
        request: FindUpstreamRequest,
    ) -> Result<FindUpstreamReply, Unavailable> {
        let listing = self.store.get(&request.listing).await?;
        Ok(FindUpstreamReply { upstream: listing.and_then(|listing| listing.upstream()) })
    }
}
