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
use farebox_plane::{
    Empty, FindKeyRequest, FindLinkReply, FindOrgReply, FindOrgRequest, Iam, OpenSessionRequest,
    ResolveReply, ResolveRequest, Unavailable,
};

use self::store::{Store, hash};

const SESSION_MS: i64 = 12 * 60 * 60 * 1000;
const MAX_SESSIONS_PER_KEY: u32 = 100;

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
        context.retire(&db, sql::RETIRE);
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

    async fn find_key(&self, request: FindKeyRequest) -> Result<FindOrgReply, Unavailable> {
        Ok(FindOrgReply { exists: self.store.has_key(request.org, request.key_id).await? })
    }

    async fn find_operator(&self, _: Empty) -> Result<FindLinkReply, Unavailable> {
        Ok(FindLinkReply { org: self.store.admin_org().await?.map(|org| org.id) })
    }

    async fn open_session(&self, request: OpenSessionRequest) -> Result<ResolveReply, Unavailable> {
        let (key, now_ms) = (hash(&request.api_key), self.clock.wall_ms());
        let principal = self.store.principal(key).await?;
        if principal.is_some() {
            self.store
                .add_session(
                    hash(&request.token),
                    key,
                    now_ms..now_ms + SESSION_MS,
                    MAX_SESSIONS_PER_KEY,
                )
                .await?;
        }
        Ok(ResolveReply { principal, wallet: None })
    }

    async fn find_session(&self, request: ResolveRequest) -> Result<ResolveReply, Unavailable> {
        let Some(key) =
            self.store.session_key(hash(&request.api_key), self.clock.wall_ms()).await?
        else {
            return Ok(ResolveReply::default());
        };
        Ok(ResolveReply { principal: self.store.principal(key).await?, wallet: None })
    }

    async fn close_session(&self, request: ResolveRequest) -> Result<Empty, Unavailable> {
        self.store.remove_session(hash(&request.api_key)).await?;
        Ok(Empty {})
    }

    async fn find_org(&self, request: FindOrgRequest) -> Result<FindOrgReply, Unavailable> {
        Ok(FindOrgReply { exists: self.store.org(&request.org).await?.is_some() })
    }
}
