//! The operations on API keys.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{ById, NoInput, Operation},
    page::PageQuery,
    text,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Directory, MAX_NAME_BYTES, store};

const MAX_LIVE_KEYS: u32 = 1000;

pub fn operations() -> Vec<Operation<Directory>> {
    vec![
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
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"name": "agent"}))]
struct KeyInput {
    /// A label of up to 128 bytes.
    name: Option<String>,
    /// Whether it can only pay and read, so that its holder cannot get round a budget.
    pay_only: Option<bool>,
    /// Whether it can only read, as for a colleague who keeps the books.
    read_only: Option<bool>,
}

/// A new org or key.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "org_91d4f07a3be6c2580f4d", "apiKey": "fbx_..."}))]
pub struct Issued {
    pub id: String,
    /// Shown only this once.
    pub api_key: String,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    read_only: Option<bool>,
}

impl From<store::Key> for Key {
    fn from(key: store::Key) -> Self {
        let (created_at, revoked_at) = (rfc3339(key.created_ms), key.revoked_ms.map(rfc3339));
        Self {
            id: key.id,
            name: key.name,
            created_at,
            revoked_at,
            pay_only: (key.pay_only && !key.read_only).then_some(true),
            read_only: key.read_only.then_some(true),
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
    /// Present if the operator has suspended the org.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<bool>,
}

farebox_kit::page_of!(KeyPage { keys: Key });

async fn me(app: Arc<Directory>, caller: Principal, _: NoInput) -> Result<Me, ApiError> {
    let org = app.store.org(&caller.org).await?.ok_or_else(|| ApiError::not_found("org"))?;
    let (Principal { key_id, super_admin, .. }, suspended) =
        (caller, org.suspended.then_some(true));
    Ok(Me { org: org.id, name: org.name, key_id, super_admin, suspended })
}

async fn create_key(
    app: Arc<Directory>,
    caller: Principal,
    input: KeyInput,
) -> Result<Issued, ApiError> {
    let name = text::line("name", input.name.as_deref().unwrap_or("key"), MAX_NAME_BYTES)?;
    let api_key = store::new_api_key();
    let read_only = input.read_only == Some(true);
    let key = store::Key {
        pay_only: read_only || input.pay_only == Some(true),
        read_only,
        ..store::Key::new(caller.scope(), name, &api_key, app.clock.wall_ms())
    };
    let id = key.id.clone();
    // A key that the operator makes for another org can spend that org's money.
    let act = caller.inspecting.map(|org| store::Act {
        kind: "iam.key.created".into(),
        org,
        actor: caller.key_id,
        detail: format!("{} ({id})", key.name),
        created_ms: key.created_ms,
    });
    if !app.store.add_key(key, MAX_LIVE_KEYS, act).await? {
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
