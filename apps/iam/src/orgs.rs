//! The operator's operations on orgs. Each change leaves a record.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, ById, Operation},
    page::PageQuery,
    text,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Directory, MAX_NAME_BYTES, keys::Issued, store};

const MAX_REASON_BYTES: usize = 256;

pub fn operations() -> [Operation<Directory>; 5] {
    let operations = [
        Operation::new(Method::POST, "/v1/iam/orgs", create)
            .command("iam orgs create", "Create an org and its first API key"),
        Operation::new(Method::GET, "/v1/iam/orgs", list)
            .command("iam orgs list", "List every org"),
        Operation::new(Method::GET, "/v1/iam/orgs/{id}", get)
            .command("iam orgs get", "Show an org"),
        Operation::new(Method::PATCH, "/v1/iam/orgs/{id}", update)
            .command("iam orgs update", "Rename an org, suspend it, or end its suspension")
            .fails(409, "It is the operator's own org, which cannot be suspended."),
        Operation::new(Method::GET, "/v1/iam/audit", audit)
            .command("iam audit list", "Read what has been done to orgs"),
    ];
    operations.map(|operation| operation.access(Access::SuperAdmin))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "Weather Co"}))]
pub struct OrgInput {
    /// A label of up to 128 bytes. Buyers see it beside the org's listings.
    pub name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct OrgQuery {
    /// Only those with this id, or with this in their name.
    query: Option<String>,
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// A field that is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"id": "", "name": "Weather Co"}))]
struct OrgEdit {
    /// The org's id.
    id: String,
    /// A new label.
    name: Option<String>,
    /// A suspended org sells, buys and is paid out nothing. It can still read and refund.
    suspended: Option<bool>,
    /// Why `suspended` changes, for the record; up to 256 bytes.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ActQuery {
    /// Only those of the org with this id.
    org: Option<String>,
    /// How many to return; 50 by default.
    #[schema(minimum = 1, maximum = 500)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"id": "org_91d4f07a3be6c2580f4d", "name": "Weather Co", "createdAt": "2026-01-15T09:30:00Z"}))]
struct Org {
    id: String,
    name: String,
    created_at: String,
    /// Present while it is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<bool>,
}

impl From<store::Org> for Org {
    fn from(org: store::Org) -> Self {
        let (created_at, suspended) = (rfc3339(org.created_ms), org.suspended.then_some(true));
        Self { id: org.id, name: org.name, created_at, suspended }
    }
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({
    "type": "iam.org.created", "org": "org_91d4f07a3be6c2580f4d", "actor": "key_47a0e3d9c15b82f6d3a9",
    "detail": "Weather Co", "createdAt": "2026-01-15T09:30:00Z",
}))]
struct OrgRecord {
    /// `iam.org.` and `created`, `signed_up`, `renamed`, `suspended` or `resumed`; or `iam.key.created`.
    r#type: String,
    org: String,
    /// The id of the key that did it.
    actor: String,
    detail: String,
    created_at: String,
}

impl From<store::Act> for OrgRecord {
    fn from(act: store::Act) -> Self {
        let store::Act { kind, org, actor, detail, created_ms } = act;
        Self { r#type: kind, org, actor, detail, created_at: rfc3339(created_ms) }
    }
}

farebox_kit::page_of!(OrgPage { orgs: Org });
farebox_kit::page_of!(OrgRecordPage { records: OrgRecord });

impl Directory {
    /// Adds an org and its first key. With no `actor`, it has signed itself up.
    pub async fn add_org(&self, name: String, actor: Option<String>) -> Result<Issued, ApiError> {
        let org = store::Org::new(name, self.clock.wall_ms());
        let issued = Issued { id: org.id.clone(), api_key: store::new_api_key() };
        let key = store::Key::new(&org.id, "first".into(), &issued.api_key, org.created_ms);
        let act = store::Act {
            kind: if actor.is_some() { "iam.org.created" } else { "iam.org.signed_up" }.into(),
            org: org.id.clone(),
            actor: actor.unwrap_or_else(|| key.id.clone()),
            detail: org.name.clone(),
            created_ms: org.created_ms,
        };
        self.store.add_org(org, key, Some(act)).await?;
        Ok(issued)
    }
}

fn optional(
    field: &str,
    typed: Option<String>,
    max_bytes: usize,
) -> Result<Option<String>, ApiError> {
    typed.map(|typed| text::line(field, &typed, max_bytes)).transpose()
}

async fn create(
    app: Arc<Directory>,
    caller: Principal,
    input: OrgInput,
) -> Result<Issued, ApiError> {
    app.add_org(text::line("name", &input.name, MAX_NAME_BYTES)?, Some(caller.key_id)).await
}

async fn list(app: Arc<Directory>, _: Principal, input: OrgQuery) -> Result<OrgPage, ApiError> {
    let page = PageQuery { limit: input.limit, cursor: input.cursor }.page()?;
    let query = optional("query", input.query, MAX_NAME_BYTES)?;
    Ok(page.finish(app.store.orgs(query, page).await?).into())
}

async fn get(app: Arc<Directory>, _: Principal, input: ById) -> Result<Org, ApiError> {
    let id = text::line("id", &input.id, MAX_NAME_BYTES)?;
    app.store.org(&id).await?.map(Org::from).ok_or_else(|| ApiError::not_found("org"))
}

async fn update(app: Arc<Directory>, caller: Principal, edit: OrgEdit) -> Result<Org, ApiError> {
    let id = text::line("id", &edit.id, MAX_NAME_BYTES)?;
    if edit.suspended == Some(true) && id == caller.org {
        return Err(ApiError::conflict("suspended: the operator's own org cannot be"));
    }
    let change = store::OrgChange {
        id,
        name: optional("name", edit.name, MAX_NAME_BYTES)?,
        suspended: edit.suspended,
        reason: optional("reason", edit.reason, MAX_REASON_BYTES)?.unwrap_or_default(),
        actor: caller.key_id,
        now_ms: app.clock.wall_ms(),
    };
    app.store.change_org(change).await?.map(Org::from).ok_or_else(|| ApiError::not_found("org"))
}

async fn audit(
    app: Arc<Directory>,
    _: Principal,
    input: ActQuery,
) -> Result<OrgRecordPage, ApiError> {
    let page = PageQuery { limit: input.limit, cursor: input.cursor }.page()?;
    let org = optional("org", input.org, MAX_NAME_BYTES)?;
    Ok(page.finish(app.store.acts(org, page).await?).into())
}
