//! The operations under `/v1/iam`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, ById, NoInput, Operation},
    page::PageQuery,
    text,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Directory, store};

const MAX_NAME_BYTES: usize = 128;
const MAX_LIVE_KEYS: u32 = 1000;

pub fn operations() -> Vec<Operation<Directory>> {
    vec![
        Operation::new(Method::POST, "/v1/iam/orgs", create_org)
            .command("iam orgs create", "Create an org and its first API key")
            .access(Access::SuperAdmin),
        Operation::new(Method::GET, "/v1/iam/orgs", list_orgs)
            .command("iam orgs list", "List every org")
            .access(Access::SuperAdmin),
        Operation::new(Method::GET, "/v1/iam/me", me)
            .command("iam me get", "Show whose API key this is"),
        Operation::new(Method::POST, "/v1/iam/keys", create_key)
            .command("iam keys create", "Create an API key")
            .fails(409, "The org has 1,000 keys."),
        Operation::new(Method::GET, "/v1/iam/keys", list_keys)
            .command("iam keys list", "List your API keys"),
        Operation::new(Method::DELETE, "/v1/iam/keys/{id}", revoke_key)
            .command("iam keys revoke", "Revoke an API key at once"),
    ]
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "Weather Co"}))]
struct OrgInput {
    /// A label of up to 128 bytes.
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"name": "agent"}))]
struct KeyInput {
    /// A label of up to 128 bytes.
    name: Option<String>,
    /// Whether it can only pay and read, so that its holder cannot get round a budget.
    pay_only: Option<bool>,
}

/// A new org or key.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "org_91d4f07a3be6c2580f4d", "apiKey": "fbx_..."}))]
struct Issued {
    id: String,
    /// Shown only this once.
    api_key: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "org_91d4f07a3be6c2580f4d", "name": "Weather Co", "createdAt": "2026-01-15T09:30:00Z"}))]
struct Org {
    id: String,
    name: String,
    created_at: String,
}

impl From<store::Org> for Org {
    fn from(org: store::Org) -> Self {
        Self { id: org.id, name: org.name, created_at: rfc3339(org.created_ms) }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "key_47a0e3d9c15b82f6d3a9", "name": "agent", "createdAt": "2026-01-15T09:30:00Z"}))]
struct Key {
    id: String,
    name: String,
    created_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pay_only: Option<bool>,
}

impl From<store::Key> for Key {
    fn from(key: store::Key) -> Self {
        let (created_at, revoked_at) = (rfc3339(key.created_ms), key.revoked_ms.map(rfc3339));
        Self {
            id: key.id,
            name: key.name,
            created_at,
            revoked_at,
            pay_only: key.pay_only.then_some(true),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "org": "org_91d4f07a3be6c2580f4d", "name": "Weather Co", "keyId": "key_47a0e3d9c15b82f6d3a9",
    "superAdmin": false,
}))]
struct Me {
    org: String,
    name: String,
    key_id: String,
    super_admin: bool,
}

farebox_kit::page_of!(OrgPage { orgs: Org });
farebox_kit::page_of!(KeyPage { keys: Key });

async fn create_org(
    app: Arc<Directory>,
    _: Principal,
    input: OrgInput,
) -> Result<Issued, ApiError> {
    let org =
        store::Org::new(text::line("name", &input.name, MAX_NAME_BYTES)?, app.clock.wall_ms());
    let issued = Issued { id: org.id.clone(), api_key: store::new_api_key() };
    let key = store::Key::new(&org.id, "first".into(), &issued.api_key, org.created_ms);
    app.store.add_org(org, key).await?;
    Ok(issued)
}

async fn list_orgs(
    app: Arc<Directory>,
    _: Principal,
    query: PageQuery,
) -> Result<OrgPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.orgs(page).await?).into())
}

async fn me(app: Arc<Directory>, caller: Principal, _: NoInput) -> Result<Me, ApiError> {
    let org = app.store.org(&caller.org).await?.ok_or_else(|| ApiError::not_found("org"))?;
    Ok(Me { org: org.id, name: org.name, key_id: caller.key_id, super_admin: caller.super_admin })
}

async fn create_key(
    app: Arc<Directory>,
    caller: Principal,
    input: KeyInput,
) -> Result<Issued, ApiError> {
    let name = text::line("name", input.name.as_deref().unwrap_or("key"), MAX_NAME_BYTES)?;
    let api_key = store::new_api_key();
    let key = store::Key {
        pay_only: input.pay_only.unwrap_or_default(),
        ..store::Key::new(caller.scope(), name, &api_key, app.clock.wall_ms())
    };
    let id = key.id.clone();
    if !app.store.add_key(key, MAX_LIVE_KEYS).await? {
        return Err(ApiError::conflict(format!(
            "an org can hold {MAX_LIVE_KEYS} keys; revoke one first"
        )));
    }
    Ok(Issued { id, api_key })
}

async fn list_keys(
    app: Arc<Directory>,
    caller: Principal,
    query: PageQuery,
) -> Result<KeyPage, ApiError> {
    let page = query.page()?;
    Ok(page.finish(app.store.keys(caller.scope().to_owned(), page).await?).into())
}

async fn revoke_key(app: Arc<Directory>, caller: Principal, input: ById) -> Result<Key, ApiError> {
    let key =
        app.store.revoke_key(caller.scope().to_owned(), input.id, app.clock.wall_ms()).await?;
    key.map(Key::from).ok_or_else(|| ApiError::not_found("key"))
}
