//! The operator takes a listing down, or puts it back. Each is written to the audit trail first.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    operation::{Access, ById, Operation},
    text,
};
use farebox_plane::{FindOrgRequest, NoteRequest, Unavailable};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::{Catalogue, api::MAX_EDIT_RACES, listing::Listing, store::Refused, view::View};

const MAX_TEXT_BYTES: usize = 256;

pub fn operations() -> [Operation<Catalogue>; 2] {
    const PATH: &str = "/v1/marketplace/listings/{id}/takedown";
    let operations = [
        Operation::new(Method::POST, PATH, take_down)
            .command("marketplace takedowns create", "Stop the sales of anyone's listing"),
        Operation::new(Method::DELETE, PATH, put_back).command(
            "marketplace takedowns delete",
            "Put a listing that was taken down back on sale",
        ),
    ];
    operations
        .map(|it| it.access(Access::SuperAdmin).fails(409, "Other edits keep winning the race."))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"id": "", "reason": "It resells another publisher's data."}))]
struct Takedown {
    /// The listing's id.
    id: String,
    /// Why, in up to 256 bytes. Its publisher sees this.
    reason: String,
}

async fn take_down(
    app: Arc<Catalogue>,
    caller: Principal,
    input: Takedown,
) -> Result<View, ApiError> {
    set(&app, caller, &input.id, Some(text::line("reason", &input.reason, MAX_TEXT_BYTES)?)).await
}

async fn put_back(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    set(&app, caller, &input.id, None).await
}

async fn set(
    app: &Catalogue,
    caller: Principal,
    id: &str,
    takedown: Option<String>,
) -> Result<View, ApiError> {
    let id = text::line("id", id, MAX_TEXT_BYTES)?;
    for attempt in 0..MAX_EDIT_RACES {
        let listing = app.store.get(&id).await?.filter(|listing| !listing.deleted);
        let listing = listing.ok_or_else(|| ApiError::not_found("listing"))?;
        if listing.takedown == takedown {
            return Ok(app.view(listing));
        }
        if attempt == 0 {
            let note = NoteRequest {
                kind: format!(
                    "marketplace.listing.{}",
                    if takedown.is_some() { "taken_down" } else { "put_back" }
                ),
                reference: id.clone(),
                actor: caller.key_id.clone(),
                beneficiary: listing.org.clone(),
                detail: takedown.clone().unwrap_or_default(),
            };
            app.context.peers.ledger.note(note).await?;
        }
        let next = Listing { takedown: takedown.clone(), ..app.next_version(listing) };
        match app.save(next.into()).await? {
            Err(Refused::Raced) => {}
            saved => return Ok(saved?),
        }
    }
    Err(Refused::Raced.into())
}

impl Catalogue {
    /// Whether the operator has stopped a listing's sales, or all those of its org.
    pub async fn is_closed(&self, listing: &Listing) -> Result<bool, Unavailable> {
        let org = FindOrgRequest { org: listing.org.clone() };
        Ok(listing.takedown.is_some() || self.context.peers.iam.find_org(org).await?.suspended)
    }
}
