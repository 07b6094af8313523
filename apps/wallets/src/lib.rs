//! Where money lands, and which org a signing address belongs to. It calls `iam`.

mod api;
mod crawlers;
mod sql;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Clock, Context, Provides, StartError, Started,
    db::Schema,
    operation::{self, Operation, Spec},
};
use farebox_plane::{
    CrawlerKey, FindCrawlerReply, FindCrawlerRequest, FindLinkReply, FindLinkRequest,
    FindOrgRequest, FindPayeeReply, FindWalletReply, FindWalletRequest, Iam, Unavailable, Wallet,
    Wallets, find_crawler_request::By,
};

use self::store::Store;

/// The `wallets` app.
pub struct WalletsApp;

struct Registry {
    store: Box<dyn Store>,
    clock: Clock,
    iam: Arc<dyn Iam>,
}

fn operations() -> Vec<Operation<Registry>> {
    api::operations().into_iter().chain(crawlers::operations()).collect()
}

#[async_trait]
impl App for WalletsApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let store = Box::new(sql::Sql(context.open(sql::SCHEMA).await?, Default::default()));
        let (clock, iam) = (context.clock.clone(), context.peers.iam.clone());
        let registry = Arc::new(Registry { store, clock, iam });
        Ok(Started::new(
            operation::routes(&registry, operations()),
            Some(Provides::Wallets(registry)),
        ))
    }
}

#[async_trait]
impl Wallets for Registry {
    async fn find_wallet(
        &self,
        request: FindWalletRequest,
    ) -> Result<FindWalletReply, Unavailable> {
        let wallet = self.store.get(&request.id).await?;
        Ok(FindWalletReply {
            wallet: wallet.map(|wallet| Wallet { org: wallet.org, address: wallet.address }),
        })
    }

    async fn find_crawler(
        &self,
        request: FindCrawlerRequest,
    ) -> Result<FindCrawlerReply, Unavailable> {
        let key = match request.by {
            Some(By::KeyId(id)) => self.store.crawler(&id).await?.filter(|key| key.id == id),
            Some(By::Org(org)) => self.store.crawler(&org).await?,
            None => None,
        };
        let key = key.map(|key| CrawlerKey {
            org: key.org,
            public_key: key.public_key.into(),
            required_components: key.required_components,
        });
        Ok(FindCrawlerReply { key })
    }

    async fn find_payee(&self, request: FindLinkRequest) -> Result<FindPayeeReply, Unavailable> {
        for org in self.store.orgs_at(request.address).await? {
            if !self.iam.find_org(FindOrgRequest { org }).await?.suspended {
                return Ok(FindPayeeReply { known: true });
            }
        }
        Ok(FindPayeeReply { known: false })
    }

    async fn find_link(&self, request: FindLinkRequest) -> Result<FindLinkReply, Unavailable> {
        Ok(FindLinkReply { org: self.store.linked_org(&request.address).await? })
    }
}
