//! Orgs, their API keys, the SuperAdmin, and sign-in for wallets. It calls no other app.

mod admin;
mod keys;
mod orgs;
mod sign_in;
mod sign_up;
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
    BeginFormReply, Empty, FindKeyRequest, FindLinkReply, FindNamesReply, FindOrgReply,
    FindOrgRequest, FormRequest, Iam, OpenSessionRequest, OrgIds, ResolveReply, ResolveRequest,
    Unavailable,
};

use self::store::{Store, hash};

const SESSION_MS: i64 = 12 * 60 * 60 * 1000;
const MAX_SESSIONS_PER_KEY: u32 = 100;
const FORM_MS: i64 = 60 * 60 * 1000;
const MAX_NAME_BYTES: usize = 128;

/// The `iam` app.
pub struct IamApp;

struct Directory {
    store: Box<dyn Store>,
    clock: Clock,
    tokens: sign_in::Tokens,
    door: sign_up::Door,
}

fn operations() -> Vec<Operation<Directory>> {
    let groups = orgs::operations().into_iter().chain(keys::operations());
    groups.chain([sign_up::operation()]).chain(sign_in::operations()).collect()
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
        let store = Box::new(sql::Sql::new(db));
        let tokens = sign_in::Tokens::new(&store.token_seed(rand::random()).await?, context);
        let (clock, door) = (context.clock.clone(), sign_up::Door::new(context));
        let directory = Arc::new(Directory { store, clock, tokens, door });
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
        let name = self.store.key_name(request.org, request.key_id).await?;
        Ok(FindOrgReply {
            exists: name.is_some(),
            name: name.unwrap_or_default(),
            suspended: false,
        })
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
        let reply = |org: store::Org| FindOrgReply {
            exists: true,
            name: org.name,
            suspended: org.suspended,
        };
        Ok(self.store.org(&request.org).await?.map(reply).unwrap_or_default())
    }

    async fn find_org_names(&self, request: OrgIds) -> Result<FindNamesReply, Unavailable> {
        let names = self.store.names(request.orgs).await?.into_iter().collect();
        Ok(FindNamesReply { names, ..FindNamesReply::default() })
    }

    async fn find_suspended(&self, _: Empty) -> Result<OrgIds, Unavailable> {
        Ok(OrgIds { orgs: self.store.suspended().await? })
    }

    async fn begin_form(&self, request: FormRequest) -> Result<BeginFormReply, Unavailable> {
        let now_ms = self.clock.wall_ms();
        let known = self.store.begin_form(request.digest, now_ms - FORM_MS..now_ms).await?;
        let reply =
            |(at_ms, is_done)| BeginFormReply { age_ms: Some(now_ms.abs_diff(at_ms)), is_done };
        Ok(known.map(reply).unwrap_or_default())
    }

    async fn end_form(&self, request: FormRequest) -> Result<Empty, Unavailable> {
        self.store.end_form(request.digest, request.is_done).await?;
        Ok(Empty {})
    }
}
