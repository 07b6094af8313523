//! The operations under `/v1/marketplace`.

use std::{collections::BTreeMap, sync::Arc};

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    ids,
    operation::{ById, Operation},
    page::PageQuery,
};
use farebox_plane::{FindWalletRequest, listing_path};
use farebox_wire::Usd;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Catalogue,
    edit::{ListingEdit, NewListing},
    listing::{Flow, Kind, Listing, Terms},
};

const MAX_LISTINGS: u32 = 20_000;
const MAX_EDIT_RACES: usize = 16;

pub fn operations() -> Vec<Operation<Catalogue>> {
    const ALL: &str = "/v1/marketplace/listings";
    const ONE: &str = "/v1/marketplace/listings/{id}";
    vec![
        Operation::new(Method::POST, ALL, create)
            .command("marketplace listings create", "Put a price on an API"),
        Operation::new(Method::GET, ALL, list)
            .command("marketplace listings list", "List your listings")
            .columns(&["id", "name", "price", "url"]),
        Operation::new(Method::GET, ONE, get)
            .command("marketplace listings get", "Show one of your listings"),
        Operation::new(Method::PATCH, ONE, update)
            .command("marketplace listings update", "Reprice or edit a listing"),
        Operation::new(Method::DELETE, ONE, delete)
            .command("marketplace listings delete", "Stop selling a listing"),
    ]
}

/// A listing, as its publisher sees it.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Listing)]
struct View {
    id: String,
    name: String,
    price: Usd,
    /// Where buyers reach it.
    url: String,
    kind: Kind,
    wallet: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    method_prices: BTreeMap<String, Usd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret_header_name: Option<String>,
    /// Empty means every network that is set up.
    rails: Vec<String>,
    flow: Flow,
    created_at: String,
    updated_at: String,
}

farebox_kit::page_of!(ListingPage { listings: View });

impl Catalogue {
    fn view(&self, listing: Listing) -> View {
        let terms = listing.terms;
        View {
            url: self.context.public_url.clone() + &listing_path(&listing.id),
            id: listing.id,
            name: terms.name,
            price: terms.price,
            kind: terms.kind,
            wallet: terms.wallet,
            upstream: terms.upstream,
            description: terms.description,
            method_prices: terms.method_prices,
            secret_header_name: terms.secret_header.map(|header| header.name),
            rails: terms.rails,
            flow: terms.flow,
            created_at: rfc3339(listing.created_ms),
            updated_at: rfc3339(listing.updated_ms),
        }
    }

    async fn owned(&self, caller: &Principal, id: &str) -> Result<Listing, ApiError> {
        let listing = self.store.get(id).await?;
        let listing = listing.filter(|listing| listing.org == caller.scope() && !listing.deleted);
        listing.ok_or_else(|| ApiError::not_found("listing"))
    }

    async fn check_wallet(&self, org: &str, terms: &Terms) -> Result<(), ApiError> {
        let found = self
            .context
            .peers
            .wallets
            .find_wallet(FindWalletRequest { id: terms.wallet.clone() })
            .await?;
        match found.wallet {
            Some(wallet) if wallet.org == org => Ok(()),
            _ => Err(ApiError::invalid(
                "wallet: must be the id of one of your own wallets, from POST /v1/wallets",
            )),
        }
    }

    /// Applies `change` to the current version of a listing, again if another edit wins the race.
    async fn revise(
        &self,
        caller: &Principal,
        id: &str,
        change: impl Fn(&mut Listing) -> Result<(), ApiError>,
    ) -> Result<View, ApiError> {
        for _ in 0..MAX_EDIT_RACES {
            let mut listing = self.owned(caller, id).await?;
            change(&mut listing)?;
            if !listing.deleted {
                self.check_wallet(&listing.org, &listing.terms).await?;
            }
            (listing.version, listing.updated_ms) =
                (listing.version + 1, self.context.clock.wall_ms());
            if self.store.replace(listing.clone()).await? {
                return Ok(self.view(listing));
            }
        }
        Err(ApiError::conflict("the listing keeps changing; try again"))
    }
}

async fn create(
    app: Arc<Catalogue>,
    caller: Principal,
    input: NewListing,
) -> Result<View, ApiError> {
    let (org, terms) = (caller.scope().to_owned(), input.into_terms()?);
    app.check_wallet(&org, &terms).await?;
    let (id, now_ms) = (ids::new_id("lst"), app.context.clock.wall_ms());
    let listing = Listing {
        id,
        org,
        version: 1,
        deleted: false,
        created_ms: now_ms,
        updated_ms: now_ms,
        terms,
    };
    if !app.store.add(listing.clone(), MAX_LISTINGS).await? {
        return Err(ApiError::conflict(format!("an org can hold {MAX_LISTINGS} listings")));
    }
    Ok(app.view(listing))
}

async fn list(
    app: Arc<Catalogue>,
    caller: Principal,
    query: PageQuery,
) -> Result<ListingPage, ApiError> {
    let page = query.page()?;
    let rows = app.store.list(caller.scope().to_owned(), page).await?;
    Ok(page
        .finish(rows.into_iter().map(|(seq, listing)| (seq, app.view(listing))).collect())
        .into())
}

async fn get(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    Ok(app.view(app.owned(&caller, &input.id).await?))
}

async fn update(
    app: Arc<Catalogue>,
    caller: Principal,
    edit: ListingEdit,
) -> Result<View, ApiError> {
    app.revise(&caller, &edit.id, |listing| edit.clone().apply(&mut listing.terms)).await
}

async fn delete(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    let delete = |listing: &mut Listing| {
        listing.deleted = true;
        Ok(())
    };
    app.revise(&caller, &input.id, delete).await
}
