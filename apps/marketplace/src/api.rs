//! The operations under `/v1/marketplace`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal, ids,
    operation::{ById, Operation},
    page::PageQuery,
};
use farebox_plane::FindWalletRequest;

use crate::{
    Catalogue,
    edit::ListingEdit,
    input::ListingInput,
    listing::{Kind, Listing, Scheme, Terms},
    store::{Draft, Refused, Saved},
    tools,
    view::View,
};

pub const MAX_EDIT_RACES: usize = 16;

pub fn operations() -> Vec<Operation<Catalogue>> {
    const ALL: &str = "/v1/marketplace/listings";
    const ONE: &str = "/v1/marketplace/listings/{id}";
    const METERED: &str =
        "The API key can only pay and read, or only the SuperAdmin manages this kind.";
    const RACED: &str = "The slug is taken, or other edits keep winning the race.";
    let listings = [
        Operation::new(Method::POST, ALL, create)
            .command("marketplace listings create", "Put a price on an API or a tool")
            .fails(403, METERED)
            .fails(409, "The org has 20,000 listings, or the name or the slug is taken."),
        Operation::new(Method::POST, "/v1/marketplace/imports", tools::import)
            .command(
                "marketplace imports create",
                "List all the tools of an MCP server at one price",
            )
            .columns(&["id", "tool", "price"])
            .fails(409, "The org has 20,000 listings, or the slug is taken."),
        Operation::new(Method::GET, ALL, list)
            .command("marketplace listings list", "List your listings")
            .columns(&["id", "name", "priceRange", "url"])
            .browsing(),
        Operation::new(Method::GET, ONE, get)
            .command("marketplace listings get", "Show one of your listings"),
        Operation::new(Method::PATCH, ONE, update)
            .command("marketplace listings update", "Reprice or edit a listing")
            .fails(403, METERED)
            .fails(409, RACED),
        Operation::new(Method::DELETE, ONE, delete)
            .command("marketplace listings delete", "Stop selling a listing")
            .fails(403, METERED)
            .fails(409, RACED),
    ];
    listings
        .into_iter()
        .chain([crate::plan::operation()])
        .chain(crate::sites::operations())
        .chain([crate::check::operation()])
        .chain(crate::takedown::operations())
        .collect()
}

farebox_kit::page_of!(ListingPage { listings: View });

impl Catalogue {
    pub fn view(&self, listing: Listing) -> View {
        View::of(listing, &self.context.public_url)
    }

    /// A new listing. A tool gets its own name if that is free, and else one with a suffix.
    pub fn draft(&self, org: &str, terms: Terms) -> Draft {
        let (id, org, now_ms) = (ids::new_id("lst"), org.to_owned(), self.context.clock.wall_ms());
        let listing = Listing {
            id,
            org,
            version: 1,
            deleted: false,
            takedown: None,
            created_ms: now_ms,
            updated_ms: now_ms,
            terms,
        };
        Draft { tool_names: self.tool_names(&listing), ..listing.into() }
    }

    pub fn next_version(&self, listing: Listing) -> Listing {
        Listing {
            version: listing.version + 1,
            updated_ms: self.context.clock.wall_ms(),
            ..listing
        }
    }

    /// Stores all of the drafts or none. A trial stores none in any case.
    pub async fn save_all(
        &self,
        mut drafts: Vec<Draft>,
        is_trial: bool,
    ) -> Result<Saved, ApiError> {
        for draft in drafts.iter_mut().filter(|draft| !draft.listing.deleted) {
            draft.facets = self.facets(&draft.listing.terms).await?;
        }
        Ok(self.store.save(drafts, is_trial).await?)
    }

    pub async fn save(&self, draft: Draft) -> Result<Result<View, Refused>, ApiError> {
        let saved = self.save_all(vec![draft], false).await?;
        Ok(saved.map(|mut saved| self.view(saved.remove(0))).map_err(|(_, why)| why))
    }

    pub async fn publish(&self, org: &str, terms: Terms) -> Result<View, ApiError> {
        Ok(self.save(self.draft(org, terms)).await??)
    }

    /// Checks terms that are given whole, and fills in a tool's schema. With an `address`, the
    /// wallet need not exist yet.
    pub async fn check_new(
        &self,
        caller: &Principal,
        terms: &mut Terms,
        address: Option<String>,
    ) -> Result<(), ApiError> {
        check_manager(caller, terms)?;
        if terms.kind == Kind::TopUp && caller.scope() != caller.org {
            return Err(ApiError::invalid(
                "kind: a top-up is paid to the operator's own wallet, so list it without X-Org-Id",
            ));
        }
        self.check_upload_limit(terms.max_body_bytes)?;
        match address {
            Some(address) => {
                self.check_splits(caller.scope(), terms).await?;
                self.check_rails(caller.scope(), &terms.rails, &address).await?
            }
            None => self.check_payees(caller.scope(), terms).await?,
        }
        self.read_missing_schema(terms).await
    }

    fn check_upload_limit(&self, max_body_bytes: Option<u32>) -> Result<(), ApiError> {
        let most = self.context.config.max_upload_bytes;
        if max_body_bytes.is_some_and(|bytes| bytes as usize > most) {
            return Err(ApiError::invalid(format!(
                "maxBodyBytes: the operator's max_upload_bytes allows up to {most}"
            )));
        }
        Ok(())
    }

    pub async fn owned(&self, caller: &Principal, id: &str) -> Result<Listing, ApiError> {
        let listing = self.store.get(id).await?;
        let listing = listing.filter(|listing| listing.org == caller.scope() && !listing.deleted);
        listing.ok_or_else(|| ApiError::not_found("listing"))
    }

    pub async fn check_payees(&self, org: &str, terms: &Terms) -> Result<(), ApiError> {
        self.check_splits(org, terms).await?;
        let found = self
            .context
            .peers
            .wallets
            .find_wallet(FindWalletRequest { id: terms.wallet.clone() })
            .await?;
        match found.wallet {
            Some(wallet) if wallet.org == org => {
                self.check_rails(org, &terms.rails, &wallet.address).await
            }
            _ => Err(ApiError::invalid(
                "wallet: must be the id of one of your own wallets, from POST /v1/wallets",
            )),
        }
    }

    /// Applies `change` to the current version of a listing, again if another edit wins the race.
    pub async fn revise(
        &self,
        caller: &Principal,
        id: &str,
        change: impl Fn(&mut Listing) -> Result<(), ApiError>,
    ) -> Result<View, ApiError> {
        for _ in 0..MAX_EDIT_RACES {
            let mut listing = self.owned(caller, id).await?;
            check_manager(caller, &listing.terms)?;
            change(&mut listing)?;
            check_manager(caller, &listing.terms)?;
            if !listing.deleted {
                self.check_payees(&listing.org, &listing.terms).await?;
            }
            match self.save(self.next_version(listing).into()).await? {
                Err(Refused::Raced) => {}
                saved => return Ok(saved?),
            }
        }
        Err(Refused::Raced.into())
    }
}

/// A page at a `serviceUrl` is not sandboxed, so only the operator may say that a proxy serves one there.
pub fn check_service_url(
    caller: &Principal,
    before: Option<&Terms>,
    after: &Terms,
) -> Result<(), ApiError> {
    let proxied = |terms: &Terms| terms.service_url.clone().filter(|_| terms.upstream.is_some());
    if caller.super_admin || proxied(after).is_none() || proxied(after) == before.and_then(proxied)
    {
        return Ok(());
    }
    Err(ApiError::invalid("serviceUrl: on a listing with an upstream, only the SuperAdmin sets it"))
}

/// Anyone may sell a model by `upto`. Any other way of selling one lends, which is the operator's risk.
pub fn check_manager(caller: &Principal, terms: &Terms) -> Result<(), ApiError> {
    match (terms.kind, terms.scheme) {
        _ if terms.metered.is_none() || caller.super_admin => Ok(()),
        (Kind::Model, Scheme::Upto) => Ok(()),
        (Kind::Model, Scheme::Exact) => Err(ApiError::forbidden(
            "only the SuperAdmin manages a model that is served on credit; the `scheme` of yours is `upto`",
        )),
        (kind, _) => Err(ApiError::forbidden(format!(
            "only the SuperAdmin manages a listing of kind `{}`",
            kind.as_str()
        ))),
    }
}

async fn create(
    app: Arc<Catalogue>,
    caller: Principal,
    input: ListingInput,
) -> Result<View, ApiError> {
    let mut terms = input.into_terms(&caller)?;
    check_service_url(&caller, None, &terms)?;
    app.check_new(&caller, &mut terms, None).await?;
    app.publish(caller.scope(), terms).await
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
    app.check_upload_limit(edit.max_body_bytes)?;
    let change = |listing: &mut Listing| {
        let before = listing.terms.clone();
        edit.clone().apply(&mut listing.terms)?;
        check_service_url(&caller, Some(&before), &listing.terms)
    };
    app.revise(&caller, &edit.id, change).await
}

async fn delete(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    let delete = |listing: &mut Listing| {
        listing.deleted = true;
        Ok(())
    };
    app.revise(&caller, &input.id, delete).await
}
