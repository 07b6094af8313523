//! `POST /v1/marketplace/plans`: makes an org's listings match a list, by their slugs.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::Method;
use farebox_kit::{ApiError, Principal, operation::Operation};
use farebox_wire::networks::Family;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{
    Catalogue,
    api::{check_manager, check_service_url},
    input::ListingInput,
    listing::{Listing, Terms},
    store::Draft,
};

const MAX_LISTINGS: usize = 1_000;
const MAX_BODY_BYTES: usize = 2 * 1024 * 1024;
/// What a listing shows that its publisher does not choose.
const DERIVED: [&str; 7] =
    ["id", "url", "tool", "priceRange", "secretHeaderName", "createdAt", "updatedAt"];

pub fn operation() -> Operation<Catalogue> {
    Operation::new(Method::POST, "/v1/marketplace/plans", plan)
        .command(
            "marketplace plans create",
            "Make your listings match a list, as `farebox apply` does",
        )
        .columns(&["action", "slug", "url"])
        .max_body_bytes(MAX_BODY_BYTES, "The body is over 2 MiB.")
        .fails(409, "A slug is taken, or a listing was edited meanwhile. Nothing has changed.")
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"dryRun": true, "listings": [{
    "slug": "forecasts", "name": "Forecasts", "price": "0.01", "wallet": "wal_5d1c0b7e2f9a48c3b6e1",
    "upstream": "http://127.0.0.1:3000/",
}]}))]
struct PlanInput {
    /// Up to 1,000, each with a slug. A field that is left out gets its default.
    listings: Vec<ListingInput>,
    /// Also deletes your listings that have any other slug. Those with none are left alone.
    prune: Option<bool>,
    /// Only checks the list and says what would change. A `wallet` may then be an address.
    dry_run: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct Plan {
    changes: Vec<PlannedChange>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({
    "action": "update", "slug": "forecasts", "url": "https://pay.example.com/r/forecasts",
    "fields": ["price: \"0.02\" -> \"0.01\""],
}))]
struct PlannedChange {
    /// `create`, `update`, `delete` or `keep`.
    action: &'static str,
    slug: String,
    url: String,
    /// For an update: each field that changes, and how. A secret's value is left out.
    fields: Vec<String>,
}

/// Says which of the listings an error is about.
fn about(at: usize, mut error: ApiError) -> ApiError {
    error.body.message = format!("listings[{at}].{}", error.body.message);
    error
}

async fn plan(app: Arc<Catalogue>, caller: Principal, input: PlanInput) -> Result<Plan, ApiError> {
    if input.listings.len() > MAX_LISTINGS {
        return Err(ApiError::invalid(format!("listings: the limit is {MAX_LISTINGS}")));
    }
    let (is_trial, listed) =
        (input.dry_run == Some(true), app.store.with_slugs(caller.scope().to_owned()).await?);
    let slug = |listing: &Listing| listing.terms.slug.clone().unwrap_or_default();
    let mut unnamed: BTreeMap<_, _> = listed.into_iter().map(|it| (slug(&it), it)).collect();
    let (mut changes, mut drafts) = (Vec::<PlannedChange>::new(), Vec::new());
    for (at, wanted) in input.listings.into_iter().enumerate() {
        let terms = wanted.into_terms(&caller).map_err(|error| about(at, error))?;
        let name = terms.slug.clone().filter(|name| changes.iter().all(|it| it.slug != *name));
        let name = name.ok_or_else(|| {
            about(at, ApiError::invalid("slug: each listing needs one of its own"))
        })?;
        let before = unnamed.remove(&name);
        let draft = app.draft_of(&caller, before.as_ref(), terms, is_trial).await;
        let draft = draft.map_err(|error| about(at, error))?;
        let change = app.change(before.as_ref(), &draft.listing);
        drafts.extend((change.action != "keep").then_some((Some(at), draft)));
        changes.push(change);
    }
    for before in unnamed.into_values().filter(|_| input.prune == Some(true)) {
        check_manager(&caller, &before.terms)?;
        let listing = Listing { deleted: true, ..app.next_version(before.clone()) };
        changes.push(app.change(Some(&before), &listing));
        // First, so that a new tool can have its name.
        drafts.insert(0, (None, listing.into()));
    }
    let (places, drafts): (Vec<_>, Vec<_>) = drafts.into_iter().unzip();
    match app.save_all(drafts, is_trial).await? {
        Ok(_) => Ok(Plan { changes }),
        Err((draft, why)) => Err(places[draft].map_or(why.into(), |at| about(at, why.into()))),
    }
}

impl Catalogue {
    /// Checks `terms`, as a new listing or as the next version of the one `before`.
    async fn draft_of(
        &self,
        caller: &Principal,
        before: Option<&Listing>,
        mut terms: Terms,
        is_trial: bool,
    ) -> Result<Draft, ApiError> {
        let org = caller.scope();
        check_service_url(caller, before.map(|before| &before.terms), &terms)?;
        let address = Family::of_address(&terms.wallet).address(&terms.wallet).ok();
        self.check_new(caller, &mut terms, address.filter(|_| is_trial)).await?;
        let Some(before) = before else { return Ok(self.draft(org, terms)) };
        check_manager(caller, &before.terms)?;
        terms.sold_passes |= before.terms.sold_passes;
        terms
            .tool
            .iter_mut()
            .zip(&before.terms.tool)
            .for_each(|(new, old)| new.name = old.name.clone());
        if (terms.kind, terms.unique_name()) != (before.terms.kind, before.terms.unique_name()) {
            return Err(ApiError::invalid(
                "kind: neither it nor a metered listing's name can change; use a new slug",
            ));
        }
        Ok(Listing { terms, ..self.next_version(before.clone()) }.into())
    }

    fn change(&self, before: Option<&Listing>, after: &Listing) -> PlannedChange {
        let fields = before.map(|before| self.differences(before, after)).unwrap_or_default();
        let action = match before {
            None => "create",
            Some(_) if after.deleted => "delete",
            Some(_) if fields.is_empty() => "keep",
            Some(_) => "update",
        };
        let (slug, url) =
            (after.terms.slug.clone().unwrap_or_default(), after.url(&self.context.public_url));
        PlannedChange { action, slug, url, fields }
    }

    fn differences(&self, before: &Listing, after: &Listing) -> Vec<String> {
        let [old, new] = [before, after].map(|listing| json!(self.view(listing.clone())));
        let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
        let names: std::collections::BTreeSet<_> =
            keys.filter(|name| !DERIVED.contains(&name.as_str())).collect();
        let changed = names.into_iter().filter(|name| old[name] != new[name]);
        let secret = (before.terms.secret_header != after.terms.secret_header)
            .then(|| "secretHeader: changes".into());
        changed
            .map(|name| format!("{name}: {} -> {}", old[name], new[name]))
            .chain(secret)
            .collect()
    }
}
