//! Orgs, their API keys and the SuperAdmin. It calls no other app.

mod admin;
mod api;
mod sql;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Clock, Context, Provides, StartError, Started,
    db::Schema,
    operation::{self, Spec},
};
use farebox_plane::{FindOrgReply, FindOrgRequest, Iam, ResolveReply, ResolveRequest, Unavailable};

use self::store::{Store, hash};

/// The `iam` app.
pub struct IamApp;

struct Directory {
    store: Box<dyn Store>,
    clock: Clock,
}

#[async_trait]
impl App for IamApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let db = context.open(sql::SCHEMA).await?;
        db.retire(context, sql::RETIRE);
        let store = Box::new(sql::Sql(db, Default::default()));
        let directory = Arc::new(Directory { store, clock: context.clock.clone() });
        admin::install_key(
            &directory,
            &context.data_dir.join("admin.key"),
            context.database.is_some(),
        )
        .await?;
        Ok(Started::new(
            operation::routes(&directory, api::operations()),
            Some(Provides::Iam(directory)),
        ))
    }
}

#[async_trait]
impl Iam for Directory {
    async fn resolve(&self, request: ResolveRequest) -> Result<ResolveReply, Unavailable> {
        Ok(ResolveReply { principal: self.store.principal(hash(&request.api_key)).await? })
    }

    async fn find_org(&self, request: FindOrgRequest) -> Result<FindOrgReply, Unavailable> {
        Ok(FindOrgReply { exists: self.store.org(&request.org).await?.is_some() })
    }
}
