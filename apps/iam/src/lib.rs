//! Orgs, their API keys, the SuperAdmin, and sign-in for wallets. It calls no other app.

mod admin;
mod api;
mod sign_in;
mod sql;
mod store;

use std::sync::Arc;

use async_trait::async_trait;
use farebox_kit::{
    App, Clock, Context, Provides, StartError, Started,
    db::Schema,
    operation::{self, Operation, Spec},
};
use farebox_plane::{FindOrgReply, FindOrgRequest, Iam, ResolveReply, ResolveRequest, Unavailable};

use self::store::{Store, hash};

/// The `iam` app.
pub struct IamApp;

struct Directory {
    store: Box<dyn Store>,
    clock: Clock,
    tokens: sign_in::Tokens,
}

fn operations() -> Vec<Operation<Directory>> {
    api::operations().into_iter().chain(sign_in::operations()).collect()
}

#[async_trait]
impl App for IamApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let db = context.open(sql::SCHEMA).await?;
        db.retire(context, sql::RETIRE);
        let store = Box::new(sql::Sql(db, Default::default()));
        let tokens = sign_in::Tokens::new(&store.token_seed(rand::random()).await?, context);
        let directory = Arc::new(Directory { store, clock: context.clock.clone(), tokens });
        admin::install_key(
            &directory,
            &context.data_dir.join("admin.key"),
            context.database.is_some(),
        )
        .await?;
        Ok(Started::new(
            operation::routes(&directory, operations()),
            Some(Provides::Iam(directory)),
        ))
    }
}

#[async_trait]
impl Iam for Directory {
    async fn resolve(&self, request: ResolveRequest) -> Result<ResolveReply, Unavailable> {
        Ok(match self.tokens.wallet_of(&request.api_key) {
            Some(wallet) => ResolveReply { principal: None, wallet: Some(wallet) },
            None => ResolveReply {
                principal: self.store.principal(hash(&request.api_key)).await?,
                wallet: None,
            },
        })
    }

    async fn find_org(&self, request: FindOrgRequest) -> Result<FindOrgReply, Unavailable> {
        Ok(FindOrgReply { exists: self.store.org(&request.org).await?.is_some() })
    }
}
